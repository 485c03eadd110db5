include "convopt/Dialect/ConvOpt/ConvOptOps.td"

def ConvOpt_RowSoftmaxOp : ConvOpt_ViewOp<"row_softmax"> {
  let summary = "A softmax over each row of a view, and its epilogue";
  let description = [{
    `result[z, m, n] = region(exp(x[z, m, n]) / sum over n of exp(x[z, m, n]), rest[z, m, n]...)`
  }];
  let arguments = views;
}
