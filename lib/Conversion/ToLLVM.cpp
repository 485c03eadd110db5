// Leaves only the LLVM and NVVM dialects in each kernel, by upstream's
// patterns. The host functions, which hold the launch plans, stay as they are.

#include "ExpandMath.h"
#include "convopt/Conversion/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace convopt {
#define GEN_PASS_DEF_TOLLVMPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;

namespace {
struct ToLLVM : convopt::impl::ToLLVMPassBase<ToLLVM> {
  void runOnOperation() override {
    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);

    populateMathToLLVMConversionPatterns(types, patterns);

    LLVMConversionTarget target(getContext());
    target.addLegalDialect("nvvm");
    SmallVector<Operation *> kernels;
    for (LLVM::LLVMFuncOp kernel : getOperation().getOps<LLVM::LLVMFuncOp>())
      kernels.push_back(kernel);
    llvm::for_each(kernels, expandMath);
    ConversionConfig config;
    config.allowPatternRollback = false;
    if (failed(
            applyFullConversion(kernels, target, std::move(patterns), config)))
      signalPassFailure();
  }
};
} // namespace
