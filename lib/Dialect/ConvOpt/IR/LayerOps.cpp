// The named ops that reduce: convopt.reduce, pool, softmax and norm.

#include "WindowOps.h"

using namespace convopt;

/// Of an adaptive pool's inputs times its results, along one axis. A kernel
/// finds the windows by comparing such products in 32 bits.
constexpr int64_t kMaxAdaptiveProduct = 1 << 29;

static LogicalResult verifyTensors(Operation *op) {
  for (Value tensor : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (failed(verifyFloats(op, tensor, {})))
      return failure();
  return verifyLimitsAndNames(op);
}

static LogicalResult verifyKind(Operation *op, StringRef kind,
                                ArrayRef<StringRef> known) {
  if (llvm::is_contained(known, kind))
    return success();
  return errorAt(op, "unknown kind \"{0}\"; use \"{1}\" or \"{2}\"", kind,
                 llvm::join(known.drop_back(), "\", \""), known.back());
}

/// Fails if `op` has one of the attributes `names`, which are not for `whom`.
static LogicalResult refuse(Operation *op, ArrayRef<StringRef> names,
                            const Twine &whom) {
  for (StringRef name : names)
    if (op->hasAttr(name))
      return errorAt(op, "{0} takes no '{1}'; drop it", whom.str(), name);
  return success();
}

/// `axes`, counted from the front and rising.
static SmallVector<unsigned> fromFront(ArrayRef<int64_t> axes, Value tensor) {
  auto counted = llvm::map_to_vector(axes, [&](int64_t axis) -> unsigned {
    return axis < 0 ? axis + rankOf(tensor) : axis;
  });
  llvm::sort(counted);
  return counted;
}

static LogicalResult verifyAxes(Operation *op, ArrayRef<int64_t> axes) {
  int64_t rank = rankOf(op->getOperand(0));
  if (axes.empty() || rank == 0)
    return errorAt(op, "there is no axis to reduce; name one, of an input of "
                       "rank 1 or more");
  for (int64_t axis : axes)
    if (axis < -rank || axis >= rank)
      return errorAt(op,
                     "axis {0} is not one of the input's; use one from {1} "
                     "to {2}",
                     axis, -rank, rank - 1);
  SmallVector<unsigned> counted = fromFront(axes, op->getOperand(0));
  if (auto *twice = std::ranges::adjacent_find(counted); twice != counted.end())
    return errorAt(op, "axis {0} is named twice; name it once", *twice);
  return success();
}

template <typename Op>
static LogicalResult verifyImage(Op op, unsigned leastRank) {
  unsigned rank = rankOf(op.getInput());
  if (rank < leastRank || rank > 5)
    return errorAt(op,
                   "the input has rank {0}, but needs a batch, channels and "
                   "{1} to three spatial axes",
                   rank, leastRank > kSpatial ? "one" : "up");
  return verifyAnyOrder(op, "layout", op.getLayout(), "nc", rank);
}

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

void ReduceOp::build(OpBuilder &builder, OperationState &state, Type result,
                     Value input, StringRef kind, ArrayRef<int64_t> axes) {
  state.addTypes(result);
  state.addOperands(input);
  auto &properties = state.getOrAddProperties<Properties>();
  properties.kind = builder.getStringAttr(kind);
  properties.axes = builder.getI64ArrayAttr(axes);
}

SmallVector<unsigned> ReduceOp::getReducedAxes() {
  return fromFront(listOr(getAxes(), 0, 0), getInput());
}

static SmallVector<Size> resultSizes(ReduceOp op, SmallVector<Size> sizes) {
  SmallVector<unsigned> axes = op.getReducedAxes();
  for (unsigned axis : llvm::reverse(axes)) {
    if (op.keepsAxes())
      sizes[axis] = 1;
    else
      sizes.erase(sizes.begin() + axis);
  }
  return sizes;
}

SmallVector<Size> ReduceOp::inferSizes() {
  return resultSizes(*this, sizesOf(getInput()));
}
void ReduceOp::constrainSizes(Constraints &) {}

LogicalResult ReduceOp::verify() {
  return failure(
      failed(verifyTensors(*this)) ||
      failed(verifyKind(*this, getKind(), {"sum", "mean", "max", "min"})) ||
      failed(verifyAxes(*this, listOr(getAxes(), 0, 0))) ||
      failed(
          verifyResult(*this, resultSizes(*this, declaredSizes(getInput())))));
}

//===----------------------------------------------------------------------===//
// PoolOp
//===----------------------------------------------------------------------===//

void PoolOp::build(OpBuilder &builder, OperationState &state, Type result,
                   Value input, StringRef kind) {
  state.addTypes(result);
  state.addOperands(input);
  state.getOrAddProperties<Properties>().kind = builder.getStringAttr(kind);
}

AxisOrder PoolOp::getOrder() {
  return readOrder(getLayout(), "nc", getInput());
}

static SmallVector<Window> windowsOver(PoolOp op, ArrayRef<Size> input) {
  return windowsOf(op, op.getOrder().toLogical(input),
                   listOr(op.getKernelAttr(), 0, 0));
}

/// With as much padding as they reach into.
static SmallVector<Window> slidWindows(PoolOp op, ArrayRef<Size> input) {
  return llvm::map_to_vector(windowsOver(op, input), [&](const Window &window) {
    return op.getCeilMode() ? window.ceiled() : window;
  });
}

static SmallVector<Size> resultSizes(PoolOp op, ArrayRef<Size> input) {
  AxisOrder order = op.getOrder();
  SmallVector<Size> result = order.toLogical(input);
  result.truncate(kSpatial);
  for (const Window &window : slidWindows(op, input))
    result.push_back(window.output());
  if (!op.getKernel())
    llvm::append_range(
        result, llvm::drop_begin(order.toLogical(declaredSizes(op)), kSpatial));
  return order.fromLogical(result);
}

SmallVector<Window> PoolOp::getWindows() {
  return windowsOver(*this, sizesOf(getInput()));
}
SmallVector<Size> PoolOp::inferSizes() {
  return resultSizes(*this, sizesOf(getInput()));
}
void PoolOp::constrainSizes(Constraints &constraints) {
  constrainWindows(slidWindows(*this, sizesOf(getInput())), constraints);
}

static LogicalResult verifyAdaptive(PoolOp op) {
  if (failed(refuse(op,
                    {"strides", "pads", "dilations", "ceil_mode", "count_pads"},
                    "a pool with no kernel")))
    return failure();
  if (rankOf(op) != rankOf(op.getInput()))
    return errorAt(op,
                   "the result has rank {0}, but must have the input's, {1}",
                   rankOf(op), rankOf(op.getInput()));
  SmallVector<Size> input =
                        op.getOrder().toLogical(declaredSizes(op.getInput())),
                    result = op.getOrder().toLogical(declaredSizes(op));
  for (auto [extent, bins] :
       llvm::drop_begin(llvm::zip_equal(input, result), kSpatial)) {
    if (failed(verifyStatic(op, bins, "an adaptive pool's spatial extent")) ||
        (bins != 1 &&
         failed(verifyStatic(op, extent, "an extent that is cut into bins"))))
      return failure();
    if (bins != 1 && (extent * bins).constant() > kMaxAdaptiveProduct)
      return errorAt(op,
                     "{0} inputs times {1} bins exceed the limit of 2^29; "
                     "give a kernel and strides",
                     extent, bins);
  }
  return success();
}

static LogicalResult verifySliding(PoolOp op) {
  unsigned count = rankOf(op.getInput()) - kSpatial;
  for (StringRef name : {"kernel", "strides", "dilations"})
    if (failed(verifyList(op, name, op->getAttrOfType<ArrayAttr>(name), count,
                          {1, kMaxStep})))
      return failure();
  if (failed(
          verifyList(op, "pads", op.getPadsAttr(), 2 * count, {0, kMaxStep})))
    return failure();
  SmallVector<Size> input = declaredSizes(op.getInput());
  for (const Window &window : windowsOver(op, input))
    if (int64_t pad = std::max(window.padBefore, window.padAfter);
        pad >= window.span())
      return errorAt(op,
                     "a pad of {0} leaves a window of {1} {2} with no input; "
                     "make it less than {2}",
                     pad, window.name, window.span());
  return verifyWindows(op, slidWindows(op, input));
}

LogicalResult PoolOp::verify() {
  return failure(
      failed(verifyTensors(*this)) ||
      failed(verifyKind(*this, getKind(), {"max", "average", "min", "sum"})) ||
      failed(verifyImage(*this, kSpatial + 1)) ||
      (getKind() != "average" &&
       failed(refuse(*this, {"count_pads"}, "a " + getKind() + " pool"))) ||
      failed(getKernel() ? verifySliding(*this) : verifyAdaptive(*this)) ||
      failed(
          verifyResult(*this, resultSizes(*this, declaredSizes(getInput())))));
}

//===----------------------------------------------------------------------===//
// SoftmaxOp
//===----------------------------------------------------------------------===//

void SoftmaxOp::build(OpBuilder &builder, OperationState &state, Type result,
                      Value input, int64_t axis, bool log) {
  state.addTypes(result);
  state.addOperands(input);
  auto &properties = state.getOrAddProperties<Properties>();
  properties.axis = builder.getI64IntegerAttr(axis);
  properties.log = log ? builder.getUnitAttr() : nullptr;
}

static int64_t axisOf(SoftmaxOp op) {
  return op.getAxisAttr() ? op.getAxisAttr().getInt() : -1;
}

unsigned SoftmaxOp::getReducedAxis() {
  return fromFront(axisOf(*this), getInput()).front();
}

SmallVector<Size> SoftmaxOp::inferSizes() { return sizesOf(getInput()); }
void SoftmaxOp::constrainSizes(Constraints &) {}

LogicalResult SoftmaxOp::verify() {
  return failure(failed(verifyTensors(*this)) ||
                 failed(verifyAxes(*this, axisOf(*this))) ||
                 failed(verifyResult(*this, declaredSizes(getInput()))));
}

//===----------------------------------------------------------------------===//
// NormOp
//===----------------------------------------------------------------------===//

void NormOp::build(OpBuilder &builder, OperationState &state, Type result,
                   Value input, Value scale, Value bias, StringRef kind,
                   double epsilon) {
  state.addTypes(result);
  for (Value operand : {input, scale, bias})
    if (operand)
      state.addOperands(operand);
  auto &properties = state.getOrAddProperties<Properties>();
  properties.operandSegmentSizes = {1, bool(scale), bool(bias)};
  properties.kind = builder.getStringAttr(kind);
  properties.epsilon = builder.getF64FloatAttr(epsilon);
}

AxisOrder NormOp::getOrder() {
  return readOrder(getLayout(), "nc", getInput());
}

SmallVector<unsigned> NormOp::getReducedAxes() {
  if (!isOverImages())
    return fromFront(listOr(getAxesAttr(), 1, -1), getInput());
  SmallVector<int64_t> spatial;
  for (unsigned axis : llvm::seq<unsigned>(kSpatial, rankOf(getInput())))
    spatial.push_back(getOrder().positionOf(axis));
  return fromFront(spatial, getInput());
}

SmallVector<unsigned> NormOp::getAffineAxes() {
  if (isOverImages())
    return {getOrder().positionOf(kChannel)};
  return getReducedAxes();
}

/// Those that the scale and the bias must have.
static SmallVector<Size> affineSizes(NormOp op, ArrayRef<Size> input) {
  return llvm::map_to_vector(op.getAffineAxes(),
                             [&](unsigned axis) { return input[axis]; });
}

SmallVector<Size> NormOp::inferSizes() { return sizesOf(getInput()); }

void NormOp::constrainSizes(Constraints &constraints) {
  for (Value operand : getOperands().drop_front())
    for (auto [given, needed] :
         llvm::zip_equal(sizesOf(operand), affineSizes(*this, inferSizes())))
      constraints.ties.push_back(
          {given, needed, "an extent of a scale or a bias", "the input's"});
}

static LogicalResult verifyGroups(NormOp op) {
  if (!op.getGroups())
    return errorAt(op, "a group norm needs 'groups'; say how many there are");
  int64_t groups = *op.getGroups();
  Size channels = affineSizes(op, declaredSizes(op.getInput())).front();
  if (failed(verifyStatic(op, channels, "a group norm's channel count")))
    return failure();
  if (groups < 1 || !channels.isMultipleOf(groups))
    return errorAt(op,
                   "groups = {0} does not divide the {1} channels; give a "
                   "count that does",
                   groups, channels);
  return success();
}

LogicalResult NormOp::verify() {
  if (failed(verifyTensors(*this)) ||
      failed(
          verifyKind(*this, getKind(), {"layer", "rms", "group", "instance"})))
    return failure();
  std::string whom = llvm::formatv("kind \"{0}\"", getKind());
  if (failed(refuse(*this, {isOverImages() ? "axes" : "layout"}, whom)) ||
      failed(isOverImages()
                 ? verifyImage(*this, kSpatial)
                 : verifyAxes(*this, listOr(getAxesAttr(), 1, -1))) ||
      failed(getKind() == "group" ? verifyGroups(*this)
                                  : refuse(*this, {"groups"}, whom)))
    return failure();
  if (double epsilon = getEpsilon().value_or(0);
      !(epsilon >= 0) || std::isinf(float(epsilon)))
    return errorAt(*this,
                   "epsilon is {0:e}, but must be finite and not negative",
                   epsilon);

  SmallVector<Size> input = declaredSizes(getInput()),
                    needed = affineSizes(*this, input);
  for (auto [operand, noun] :
       {std::pair<Value, StringRef>{getScale(), "scale"}, {getBias(), "bias"}})
    if (operand &&
        !llvm::equal(declaredSizes(operand), needed, std::not_fn(conflict)))
      return errorAt(*this, "the {0} has shape {1}, but this input needs {2}",
                     noun, shapeText(declaredSizes(operand)),
                     shapeText(needed));
  return verifyResult(*this, input);
}
