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
// to channels-last, with the same padding. im2win=shared needs no op of its
// own: it is a view, which forming contractions makes.

#include "Form.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

#include "mlir/IR/TypeUtilities.h"

namespace convopt {
#define GEN_PASS_DEF_IM2WINPASS
#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// Marks a convolution whose operands are as its configuration says.
constexpr llvm::StringLiteral kArrangedAttr = "convopt.arranged";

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

static void pack(ConvLike conv, const Config &config) {
  unsigned rank = cast<ShapedType>(conv->getOperand(0).getType()).getRank();
  SmallVector<int64_t> ones(rank - AxisOrder::kSpatial, 1);
  auto packOperand = [&](unsigned index, const AxisOrder &order,
                         StringRef layout, StringRef leading) {
    OpOperand &use = conv->getOpOperand(index);
    int64_t channels = cast<ShapedType>(use.get().getType())
                           .getDimSize(order.positionOf(AxisOrder::kChannel));
    if (isa<ConvOp>(conv))
      channels = llvm::alignTo(channels, config[Key::ColumnAlign]);
    transform(use, order, ones, channels);
    conv->setAttr(layout,
                  StringAttr::get(conv.getContext(),
                                  AxisOrder::channelsLast(rank).str(leading)));
  };
  // A filter gradient has its input's channels, so it pads them only once it is
  // formed, when its result can have a guard.
  if (config[Key::PackInput] &&
      !(isa<ConvFilterGradOp>(conv) && config[Key::ColumnAlign] > 1))
    packOperand(0, conv.getInputOrder(), "layout", "nc");
  if (auto transposed = dyn_cast<ConvTransposeOp>(*conv);
      transposed && packsFilterWhenFormed(transposed))
    return;
  if (config[Key::PackFilter] && isa<ConvFilterGradOp>(conv))
    packOperand(1, conv.getResultOrder(), "result_layout", "nc");
  else if (config[Key::PackFilter])
    packOperand(1, conv.getFilterOrder(), "filter_layout",
                isa<ConvOp>(conv) ? "oi" : "io");
}

bool convopt::hasDynamicConvolution(func::FuncOp function) {
  return llvm::any_of(function.getOps<ConvLike>(), [](ConvLike conv) {
    return llvm::any_of(conv->getOperandTypes(), [](Type type) {
      return !cast<ShapedType>(type).hasStaticShape();
    });
  });
}

/// Static extents need no binding, and so the function may hold any other op.
static LogicalResult checkSizesKnown(func::FuncOp function) {
  return hasDynamicConvolution(function) ? checkSizesBound(function)
                                         : success();
}

/// Applies `rewrite` to each convolution that is not arranged and for which
/// `wanted` gives a configuration.
static LogicalResult
arrange(func::FuncOp function,
        function_ref<std::optional<Config>(ConvLike)> wanted,
        function_ref<void(ConvLike, const Config &)> rewrite) {
  SizeCache sizes(&function.front());
  for (ConvLike conv : function.getOps<ConvLike>()) {
    std::optional<Config> config = wanted(conv);
    if (conv->hasAttr(kArrangedAttr) || !config)
      continue;
    if (failed(report(conv, checkArrangement(conv, *config))))
      return failure();
    conv->setAttr(
        "result_layout",
        StringAttr::get(conv.getContext(), conv.getResultOrder().str()));
    rewrite(conv, *config);
    conv->setAttr(kArrangedAttr, UnitAttr::get(conv.getContext()));
    for (Value operand : conv->getOperands())
      if (auto columns = operand.getDefiningOp<Im2winOp>();
          columns && failed(requireConstraints(columns)))
        return failure();
    if (failed(requireConstraints(conv)))
      return failure();
  }
  return success();
}

LogicalResult convopt::applyIm2win(func::FuncOp function, bool unconfigured) {
  auto wanted = [&](ConvLike conv) -> std::optional<Config> {
    std::optional<Config> config = conv.getConfig();
    if (!config && unconfigured && isa<ConvOp>(conv) &&
        conv.getGroupCount() == 1)
      return Config().set(Key::Im2win, Im2win::Global);
    return config && config->im2win() == Im2win::Global ? config : std::nullopt;
  };
  return arrange(function, wanted, [](ConvLike conv, const Config &config) {
    toWindowOrder(cast<ConvOp>(conv), config);
  });
}

LogicalResult convopt::packOperands(func::FuncOp function) {
  auto wanted = [](ConvLike conv) -> std::optional<Config> {
    Config config = conv.getConfig().value_or(Config());
    if (config.im2win() != Im2win::Global &&
        (config[Key::PackInput] || config[Key::PackFilter] ||
         config[Key::ColumnAlign] > 1))
      return config;
    return std::nullopt;
  };
  return arrange(function, wanted, pack);
}

namespace {
struct ApplyIm2win : convopt::impl::Im2winPassBase<ApplyIm2win> {
  using Base::Base;

  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(checkSizesKnown(function)) ||
          failed(applyIm2win(function, unconfigured)))
        return signalPassFailure();
  }
};

struct PackOperands : convopt::impl::PackOperandsPassBase<PackOperands> {
  void runOnOperation() override {
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(checkSizesKnown(function)) || failed(packOperands(function)))
        return signalPassFailure();
  }
};
} // namespace
