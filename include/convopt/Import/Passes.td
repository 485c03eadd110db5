#ifndef CONVOPT_IMPORT_PASSES
#define CONVOPT_IMPORT_PASSES

include "mlir/Pass/PassBase.td"

defvar raisedDialects = ["::convopt::ConvOptDialect", "::mlir::linalg::LinalgDialect",
                         "::mlir::tensor::TensorDialect"];

def RaiseLinalgPass : Pass<"convopt-raise-linalg"> {
  let summary = "Turn linalg's convolutions and matmuls into convopt's, and leave the rest";
  let dependentDialects = raisedDialects;
}

def RaiseTosaPass : Pass<"convopt-raise-tosa"> {
  let summary = "Turn the TOSA ops that convopt compiles into its input, and leave the rest";
  let dependentDialects = raisedDialects;
}

def ImportPass : Pass<"convopt-import", "::mlir::ModuleOp"> {
  let summary = "Raise linalg and TOSA for compiling, and refuse what cannot be raised";
  let dependentDialects = raisedDialects;
}

def SetPrecisionPass : Pass<"convopt-set-precision", "::mlir::ModuleOp"> {
  let summary = "Run the layers of an imported f32 function in another type";
  let dependentDialects = raisedDialects;
  let options = [Option<"type", "type", "std::string", [{"f16"}], "f32, tf32, f16 or bf16">];
}

def OutlinePass : Pass<"convopt-outline", "::mlir::ModuleOp"> {
  let summary = "Move what convopt compiles into a module of its own, and leave calls";
  let dependentDialects = raisedDialects # ["::mlir::bufferization::BufferizationDialect",
                                            "::mlir::func::FuncDialect",
                                            "::mlir::memref::MemRefDialect"];
  let options = [
    Option<"output", "output", "std::string", "",
           "A file for the new module, which is otherwise nested in the host's">,
    Option<"prefix", "prefix", "std::string", "",
           "Starts each new function's name, in place of its host function's">,
  ];
}

#endif // CONVOPT_IMPORT_PASSES
