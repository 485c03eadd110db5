#ifndef CONVOPT_CONVOPT_PASSES
#define CONVOPT_CONVOPT_PASSES

include "mlir/Pass/PassBase.td"

class ConvOpt_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::convopt::ConvOptDialect"];
}

def FuseElementwisePass : ConvOpt_Pass<"convopt-fuse-elementwise"> {
  let summary = "Gather each chain of elementwise ops into one region";
}

def ChooseLayoutsPass : ConvOpt_Pass<"convopt-choose-layouts"> {
  let summary = "Store channels-last the intermediates that convolutions read";
}

def BindSizesPass : ConvOpt_Pass<"convopt-bind-sizes-only"> {
  let summary = "Check that functions can be compiled, and name their `?` extents";
}

def MergeProductsPass : ConvOpt_Pass<"convopt-merge-products"> {
  let summary = "Make one product of siblings, and of products that are added";
}

def InsertCopiesPass : ConvOpt_Pass<"convopt-insert-copies-only"> {
  let summary = "Copy the tensors that no view or kernel puts where they must be";
}

def Im2winPass : ConvOpt_Pass<"convopt-im2win-only"> {
  let summary = "Put convolutions' operands into window order";
  let options = [
    Option<"unconfigured", "unconfigured", "bool", "false",
           "Also rearrange the ungrouped convolutions that have no configuration">,
  ];
}

def PackOperandsPass : ConvOpt_Pass<"convopt-pack-operands-only"> {
  let summary = "Transpose convolutions' operands to channels-last";
}

def FormContractionsPass : ConvOpt_Pass<"convopt-form-contractions-only"> {
  let summary = "Turn named ops into contractions and maps over views";
}

def MergeBackToBackPass : ConvOpt_Pass<"convopt-merge-back-to-back"> {
  let summary = "Join the marked pairs of contractions into one op";
}

def FoldConstantsPass : ConvOpt_Pass<"convopt-fold-constants-only"> {
  let summary = "Evaluate the maps that only move or convert a constant";
}

#endif // CONVOPT_CONVOPT_PASSES
