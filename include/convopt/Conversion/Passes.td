#ifndef CONVOPT_CONVERSION_PASSES
#define CONVOPT_CONVERSION_PASSES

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

def TilePass : Pass<"convopt-tile", "::mlir::ModuleOp"> {
  let summary = "Turn each op into a launch of a kernel over tiles";
  let dependentDialects = ["::convopt::ConvOptDialect", "::mlir::scf::SCFDialect"];
}

def ToNVVMPass : Pass<"convopt-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Turn each kernel into one thread's program";
  let dependentDialects = ["::convopt::tile::TileDialect", "::mlir::arith::ArithDialect",
                           "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
                           "::mlir::scf::SCFDialect"];
}

def ToLLVMPass : Pass<"convopt-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Leave only the LLVM and NVVM dialects in each kernel";
  let dependentDialects = ["::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect"];
}

#endif // CONVOPT_CONVERSION_PASSES
