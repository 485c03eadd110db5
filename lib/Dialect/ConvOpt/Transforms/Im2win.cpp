// Rearranges a convolution's operands so that its reduction runs along memory.
//
// With im2win=global, the R input rows under each output row are interleaved
// into columns of R C values. Seen as channels, those columns make an image on
// which the same sums are a 1 x S convolution with no padding:
//
//   conv(x: N C H W, w: K C R S)  =>  conv(im2win(x): N P W (R C),
//                                          im2win(w): K 1 S (R C))
//
// The filter is an image one window large, so the same op arranges it. Each
// window is now one run of S R C values, and needs no guard. `column_align`
// pads the columns of both with zeros, so that windows start at aligned
// addresses.
//
// Packing is the transform's simplest case, a kernel of ones: a transposition
// to channels-last, with the same padding. A convolution that has no
// configuration gets im2win=global.

#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace convopt {
#define GEN_PASS_DEF_IM2WINPASS
#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// Marks a convolution whose operands are as its configuration says.
constexpr llvm::StringLiteral kArrangedAttr = "convopt.arranged";

Error convopt::checkArrangement(ConvOp conv, const Config &config) {
  if (config.im2win() == Im2win::Shared)
    return makeError(
        "convopt has no kernels for im2win=shared; use global or off");
  bool global = config.im2win() == Im2win::Global;
  if (conv.getGroupCount() > 1 && (global || config[Key::ColumnAlign] > 1))
    return makeError("{0} would mix the channels of the {1} groups; use {2}",
                     global ? "im2win=global" : "column_align",
                     conv.getGroupCount(),
                     global ? "im2win=off" : "column_align=1");
  if (global && (config[Key::PackInput] ||
                 (config.has(Key::PackFilter) && !config[Key::PackFilter])))
    return makeError(
        "im2win=global transforms the input and packs the filter itself; use "
        "pack_input=0 and pack_filter=1");
  if (!global && config[Key::ColumnAlign] > 1 &&
      !(config[Key::PackInput] && config[Key::PackFilter]))
    return makeError("column_align={0} pads the channels of both operands; use "
                     "im2win=global, "
                     "or pack_input=1 and pack_filter=1",
                     config[Key::ColumnAlign]);
  return Error::success();
}

int64_t convopt::arrangedChannels(ConvOp conv, const Config &config) {
  Size channels = conv.getInputOrder().toLogical(
      sizesOf(conv.getInput()))[AxisOrder::kChannel];
  SmallVector<Window> windows = conv.getWindows();
  if (config.im2win() == Im2win::Global)
    for (const Window &window : ArrayRef(windows).drop_back())
      channels *= window.taps;
  return *channels.alignUp(config[Key::ColumnAlign]).constant();
}

/// Replaces the image in `use` by its columns. `geometry`, if given, has the
/// strides, pads and dilations.
static void transform(OpOperand &use, const AxisOrder &order,
                      ArrayRef<int64_t> kernel, int64_t column,
                      ConvOp geometry = {}) {
  OpBuilder builder(use.getOwner());
  Im2winOp::Properties properties;
  properties.kernel = builder.getI64ArrayAttr(kernel);
  properties.layout = builder.getStringAttr(order.str());
  properties.column = builder.getI64IntegerAttr(column);
  if (geometry) {
    properties.strides = geometry.getStridesAttr();
    properties.pads = geometry.getPadsAttr();
    properties.dilations = geometry.getDilationsAttr();
  }
  Value image = use.get();
  auto columns = Im2winOp::create(builder, use.getOwner()->getLoc(),
                                  image.getType(), image, properties);
  columns.getResult().setType(
      tensorType(columns.inferSizes(), getElementTypeOrSelf(image)));
  use.set(columns);
}

static void toWindowOrder(ConvOp conv, const Config &config) {
  SmallVector<Window> windows = conv.getWindows();
  auto kernel = llvm::map_to_vector(
      windows, [](const Window &window) { return window.taps; });
  int64_t column = arrangedChannels(conv, config);
  transform(conv.getInputMutable(), conv.getInputOrder(), kernel, column, conv);
  transform(conv.getFilterMutable(), conv.getFilterOrder(), kernel, column);

  // Only the last axis still slides.
  Builder builder(conv);
  SmallVector<int64_t> steps(windows.size(), 1);
  steps.back() = windows.back().stride;
  conv.setStridesAttr(builder.getI64ArrayAttr(steps));
  steps.back() = windows.back().dilation;
  conv.setDilationsAttr(builder.getI64ArrayAttr(steps));
  conv.removePadsAttr();
  AxisOrder last = AxisOrder::channelsLast(conv.getType().getRank());
  conv.setLayout(last.str());
  conv.setFilterLayout(last.str("oi"));
}

static void pack(ConvOp conv, const Config &config) {
  unsigned rank = conv.getType().getRank();
  SmallVector<int64_t> ones(rank - AxisOrder::kSpatial, 1);
  int64_t channels = arrangedChannels(conv, config);
  if (config[Key::PackInput]) {
    transform(conv.getInputMutable(), conv.getInputOrder(), ones, channels);
    conv.setLayout(AxisOrder::channelsLast(rank).str());
  }
  if (config[Key::PackFilter]) {
    transform(conv.getFilterMutable(), conv.getFilterOrder(), ones,
              channels / conv.getGroupCount());
    conv.setFilterLayout(AxisOrder::channelsLast(rank).str("oi"));
  }
}

/// Applies `rewrite` to each convolution that is not arranged and that `wants`
/// it.
static LogicalResult
arrange(func::FuncOp function, function_ref<bool(ConvOp)> wants,
        function_ref<void(ConvOp, const Config &)> rewrite) {
  // Static extents need no binding, and so the function may hold any other op.
  auto isDynamic = [](ConvOp conv) {
    return !conv.getInput().getType().hasStaticShape();
  };
  if (llvm::any_of(function.getOps<ConvOp>(), isDynamic) &&
      failed(bindSizes(function)))
    return failure();
  for (ConvOp conv : function.getOps<ConvOp>()) {
    if (conv->hasAttr(kArrangedAttr) || !wants(conv))
      continue;
    Config config =
        conv.getConfig().value_or(Config().set(Key::Im2win, Im2win::Global));
    if (failed(report(conv, checkArrangement(conv, config))))
      return failure();
    conv.setResultLayout(conv.getResultOrder().str());
    rewrite(conv, config);
    conv->setAttr(kArrangedAttr, UnitAttr::get(conv.getContext()));
  }
  return success();
}

LogicalResult convopt::applyIm2win(func::FuncOp function) {
  auto wants = [](ConvOp conv) {
    return conv.getConfig() ? conv.getConfig()->im2win() != Im2win::Off
                            : conv.getGroupCount() == 1;
  };
  return arrange(function, wants, toWindowOrder);
}

LogicalResult convopt::packOperands(func::FuncOp function) {
  auto wants = [](ConvOp conv) {
    Config config = conv.getConfig().value_or(Config());
    return config.im2win() == Im2win::Off &&
           (config[Key::PackInput] || config[Key::PackFilter] ||
            config[Key::ColumnAlign] > 1);
  };
  return arrange(function, wants, pack);
}

namespace {
struct ApplyIm2win : convopt::impl::Im2winPassBase<ApplyIm2win> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(applyIm2win(function)))
        return signalPassFailure();
  }
};

struct PackOperands : convopt::impl::PackOperandsPassBase<PackOperands> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(packOperands(function)))
        return signalPassFailure();
  }
};
} // namespace
