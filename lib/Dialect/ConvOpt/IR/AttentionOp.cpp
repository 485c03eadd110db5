#include "Verification.h"

#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace convopt;

SmallVector<AttentionOp::Neighbors, 3> AttentionOp::getNeighbors() {
  SmallVector<Neighbors, 3> all;
  for (size_t axis : llvm::seq(getImage() ? getImage()->size() : 0)) {
    auto at = [&](ArrayAttr list) {
      return list ? cast<IntegerAttr>(list[axis]).getInt() : 1;
    };
    all.push_back(
        {at(getImageAttr()), at(getKernelSizeAttr()), at(getDilationsAttr())});
  }
  return all;
}

void AttentionOp::normalize() {
  if (getImage() && !getDilations())
    setDilationsAttr(Builder(*this).getI64ArrayAttr(
        SmallVector<int64_t>(getImage()->size(), 1)));
  setLayout(getLayout().value_or("bhld"));
  setPrecision(getPrecision().value_or("f32"));
}

using SizesOf = function_ref<SmallVector<Size>(Value)>;

static SmallVector<Size> resultSizes(AttentionLike op, SizesOf sizes) {
  SmallVector<Size> result = sizes(op.getQuery());
  result.back() = sizes(op.getValue()).back();
  return result;
}

static SmallVector<Size> lseSizes(AttentionLike op, SizesOf sizes) {
  SmallVector<Size> query = op.reorder(sizes(op.getQuery()));
  return SmallVector<Size>(
      ArrayRef(query).drop_back().drop_front(bool(op.getCuSeqlensQ())));
}

/// The tensors in the log-sum-exp's shape, any of which may be missing.
static SmallVector<std::pair<Value, const char *>> perRowOf(AttentionLike op) {
  if (auto gradient = dyn_cast<AttentionGradOp>(*op))
    return {{gradient.getLse(), "the log-sum-exp"},
            {gradient.getLseGrad(), "lse_grad"}};
  SmallVector<std::pair<Value, const char *>> all;
  for (auto [result, name] :
       llvm::zip(op->getResults().drop_front(),
                 std::array{"the log-sum-exp", "the third result"}))
    all.emplace_back(result, name);
  return all;
}

/// The extents that must be equal.
static std::vector<Constraints::Tie> tiesOf(AttentionLike op, SizesOf sizes) {
  using enum AttentionLike::Axis;
  SmallVector<Size> q = op.reorder(sizes(op.getQuery())),
                    k = op.reorder(sizes(op.getKey())),
                    v = op.reorder(sizes(op.getValue()));
  Value offsets = op.getCuSeqlensQ(), table = op.getBlockTable();
  Size batch = offsets ? sizes(offsets).front() - 1 : q[kBatch];
  std::vector<Constraints::Tie> ties;
  if (Value others = op.getCuSeqlensK())
    ties.push_back({sizes(others).front(), batch + 1,
                    "the size of cu_seqlens_k", "that of cu_seqlens_q"});
  else
    ties.push_back({batch, table ? sizes(table).front() : k[kBatch],
                    offsets ? "the batch of cu_seqlens_q" : "the query's batch",
                    table ? "that of block_table" : "the key's"});
  ties.insert(
      ties.end(),
      {{k[kBatch], v[kBatch],
        table ? "the key's page count" : "the key's batch", "the value's"},
       {k[kHead], v[kHead], "the key's head count", "the value's"},
       {k[kLength], v[kLength], "the key's length", "the value's"},
       {q[kWidth], k[kWidth], "the query's head width", "the key's"}});
  if (op.getMask()) {
    SmallVector<Size> mask = sizes(op.getMask());
    for (auto [axis, noun] : {std::pair{kBatch, "batch"},
                              {kHead, "head count"},
                              {kLength, "query length"}})
      if (mask[axis] != 1)
        ties.push_back({mask[axis], q[axis], std::string("the mask's ") + noun,
                        "the query's"});
    ties.push_back({mask.back(), k[kLength] * (table ? sizes(table).back() : 1),
                    "the mask's key length",
                    table ? "that of block_table's pages" : "the key's"});
  }
  if (op.getKvLengths())
    ties.push_back({sizes(op.getKvLengths()).front(), batch,
                    "the size of kv_lengths", "the batch"});
  auto tieAll = [&](Value tensor, ArrayRef<Size> wanted, StringRef name) {
    bool isResult = tensor.getDefiningOp() == op;
    for (auto [own, size] : llvm::zip_equal(
             isResult ? declaredSizes(tensor) : sizes(tensor), wanted))
      if (own.constant() || !isResult)
        ties.push_back(
            {own, size, "an extent of " + name.str(), "the query's"});
  };
  if (auto forward = dyn_cast<AttentionOp>(*op); forward && forward.getSinks())
    ties.push_back({sizes(forward.getSinks()).front(), q[kHead],
                    "the size of sinks", "the query's head count"});
  for (auto [tensor, name] : perRowOf(op))
    if (tensor)
      tieAll(tensor, lseSizes(op, sizes), name);
  if (auto gradient = dyn_cast<AttentionGradOp>(*op)) {
    tieAll(gradient.getOut(), resultSizes(op, sizes), "the output");
    tieAll(gradient.getOutGrad(), resultSizes(op, sizes),
           "the output's gradient");
  }
  return ties;
}

SmallVector<Size> AttentionOp::inferSizes() {
  return resultSizes(*this, sizesOf);
}

SmallVector<Size> AttentionOp::inferLseSizes() {
  return lseSizes(*this, sizesOf);
}

static void constrain(AttentionLike op, Constraints &constraints) {
  llvm::append_range(constraints.ties, tiesOf(op, sizesOf));
  if (Value offsets = op.getCuSeqlensQ())
    constraints.bounds.push_back({sizesOf(offsets).front(),
                                  {2, kMaxSequences + 1},
                                  "the size of cu_seqlens_q"});
}

void AttentionOp::constrainSizes(Constraints &constraints) {
  constrain(*this, constraints);
}

static LogicalResult verifyAttributes(AttentionLike op) {
  if (op.getLayout() && op.getLayout() != "bhld" && op.getLayout() != "blhd")
    return errorAt(op, "unknown layout \"{0}\"; use \"bhld\" or \"blhd\"",
                   *op.getLayout());
  if (op.getCausal() && op.getCausal() != "top_left" &&
      op.getCausal() != "bottom_right")
    return errorAt(
        op, "unknown causal \"{0}\"; use \"top_left\" or \"bottom_right\"",
        *op.getCausal());
  if (ArrayAttr window = op.getWindowAttr();
      window &&
      (window.size() != 2 || llvm::any_of(window.getAsValueRange<IntegerAttr>(),
                                          std::mem_fn(&APInt::isNegative))))
    return errorAt(op,
                   "window is {0}, but must be two distances of at least 0; a "
                   "distance as long as the keys hides none",
                   window);
  if (op.getScale() && !std::isfinite(float(*op.getScale())))
    return errorAt(op, "scale is {0}, but must be a finite f32",
                   op->getAttr("scale"));
  if (op.getSoftcap() &&
      !(std::isnormal(float(*op.getSoftcap())) && *op.getSoftcap() > 0))
    return errorAt(op,
                   "softcap is {0}, but must be a positive, finite f32; leave "
                   "it out for none",
                   op->getAttr("softcap"));
  return success();
}

/// Which of the optional operands go together.
static LogicalResult verifyCombination(AttentionLike op) {
  if (op.getBlockTable() && !op.getKvLengths())
    return errorAt(op,
                   "block_table needs kv_lengths, to say where the keys end");
  if (op.getCuSeqlensK() && !op.getCuSeqlensQ())
    return errorAt(op, "cu_seqlens_k needs cu_seqlens_q");
  if (op.getCuSeqlensK() && op.getKvLengths())
    return errorAt(op,
                   "cu_seqlens_k says where the keys are, and how many; drop "
                   "it, or kv_lengths and any block_table");
  if (op.getCuSeqlensQ() && op.getMask())
    return errorAt(op,
                   "a mask needs a batch axis, which cu_seqlens_q leaves out; "
                   "use causal and window");
  return success();
}

static LogicalResult verifyTypes(AttentionLike op) {
  int queries = op.getCuSeqlensQ() ? 3 : 4, keys = op.getCuSeqlensK() ? 3 : 4;
  for (auto [tensor, name, rank] : {std::tuple{op.getQuery(), "query", queries},
                                    {op.getKey(), "key", keys},
                                    {op.getValue(), "value", keys},
                                    {op.getMask(), "mask", 4}})
    if (tensor && tensor.getType().getRank() != rank)
      return errorAt(op, "the {0} has rank {1}, but needs {2}{3}", name,
                     tensor.getType().getRank(), rank,
                     rank == 3 ? ": with offsets it has no batch axis" : "");
  Builder types(op);
  Type i32 = types.getI32Type(), f32 = types.getF32Type();
  auto forward = dyn_cast<AttentionOp>(*op);
  SmallVector<std::tuple<Value, const char *, int, Type, const char *>> lists =
      {{op.getKvLengths(), "kv_lengths", 1, i32,
        "one i32 for each batch entry"},
       {forward ? forward.getSinks() : nullptr, "sinks", 1, f32,
        "one f32 for each query head"},
       {op.getBlockTable(), "block_table", 2, i32,
        "a row of i32 for each batch entry"},
       {op.getCuSeqlensQ(), "cu_seqlens_q", 1, i32, "a list of i32"},
       {op.getCuSeqlensK(), "cu_seqlens_k", 1, i32, "a list of i32"}};
  for (auto [tensor, name] : perRowOf(op))
    lists.push_back({tensor, name, queries - 1, f32,
                     "one f32 for each query of each head"});
  for (auto [tensor, name, rank, element, meaning] : lists)
    if (tensor && (cast<ShapedType>(tensor.getType()).getRank() != rank ||
                   getElementTypeOrSelf(tensor) != element))
      return errorAt(op, "{0} is {1}, but must be {2}", name, tensor.getType(),
                     meaning);
  if (Value mask = op.getMask();
      mask && !getElementTypeOrSelf(mask).isSignlessInteger(1) &&
      !formatOf(getElementTypeOrSelf(mask)))
    return errorAt(op, "the mask is {0}, but must be i1, {1}",
                   getElementTypeOrSelf(mask), listFloatTypes());
  return verifyFloats(op, {op.getQuery(), op.getKey(), op.getValue()},
                      op->getResult(0));
}

static LogicalResult verifyNeighborhood(AttentionOp op) {
  ArrayAttr image = op.getImageAttr(), kernel = op.getKernelSizeAttr(),
            dilations = op.getDilationsAttr();
  if (!image && !kernel && !dilations)
    return success();
  if (!image || !kernel || image.empty() || image.size() > 3 ||
      kernel.size() != image.size() ||
      (dilations && dilations.size() != image.size()))
    return errorAt(op, "image, kernel_size and any dilations must each have a "
                       "number for the same 1 to 3 axes");
  if (op.getMask() || op.getKvLengths() || op.getCuSeqlensQ() ||
      op.getCausal() || op.getWindow())
    return errorAt(op, "an image rules out mask, causal, window, kv_lengths "
                       "and offsets; drop them");
  // Half of an axis's field of bits is left for the patch of queries.
  int64_t pixels = 1, longest = int64_t(1) << (32 / image.size() - 2);
  for (auto [extent, taps, dilation] : op.getNeighbors()) {
    if (taps < 1 || dilation < 1 || extent < 1 || taps > extent / dilation)
      return errorAt(
          op,
          "a kernel of {0} with a dilation of {1} does not fit an image of {2}",
          taps, dilation, extent);
    if (taps > longest)
      return errorAt(op,
                     "a kernel of {0} exceeds the limit of {1} for {2} axes",
                     taps, longest, image.size());
    pixels =
        std::min(pixels * std::min(extent, kMaxExtent + 1), kMaxExtent + 1);
  }
  for (auto [tensor, name] :
       {std::pair{op.getQuery(), "query"}, {op.getKey(), "key"}})
    if (Size length = op.reorder(declaredSizes(tensor))[AttentionLike::kLength];
        length != pixels)
      return errorAt(op,
                     "the image has {0} pixels, but the {1}'s length is {2}; "
                     "check layout \"{3}\"",
                     pixels, name, length.constant() ? length.str() : "'?'",
                     op.getLayout().value_or("bhld"));
  return success();
}

static LogicalResult verifyOperands(AttentionLike op, int64_t widestKey,
                                    int64_t widestValue) {
  using enum AttentionLike::Axis;
  if (failed(verifyLimitsAndNames(op)) || failed(verifyAttributes(op)) ||
      failed(verifyCombination(op)) || failed(verifyTypes(op)))
    return failure();
  for (auto [tensor, name, widest] :
       {std::tuple{op.getQuery(), "the query's", widestKey},
        {op.getKey(), "the key's", widestKey},
        {op.getValue(), "the value's", widestValue}}) {
    SmallVector<Size> sizes = op.reorder(declaredSizes(tensor));
    if (failed(verifyStatic(op, sizes[kHead], Twine(name) + " head count")) ||
        failed(verifyStatic(op, sizes[kWidth], Twine(name) + " head width")))
      return failure();
    if (sizes[kWidth].constant() > widest)
      return errorAt(op,
                     "{0} head width {1} exceeds the limit of {2}; use more, "
                     "narrower heads",
                     name, sizes[kWidth], widest);
  }
  if (Size page = op.reorder(declaredSizes(op.getKey()))[kLength];
      op.getBlockTable() && !llvm::isPowerOf2_64(page.constant().value_or(0)))
    return errorAt(op,
                   "a page's length is {0}, but must be a power of two; check "
                   "layout \"{1}\"",
                   page.constant() ? page.str() : "'?'",
                   op.getLayout().value_or("bhld"));
  for (const auto &[a, b, nounA, nounB] : tiesOf(op, declaredSizes))
    if (conflict(a, b))
      return errorAt(op,
                     "{0} is {1}, but {2} is {3}; make them equal, or check "
                     "layout \"{4}\"",
                     nounA, a, nounB, b, op.getLayout().value_or("bhld"));

  Size heads = op.reorder(declaredSizes(op.getQuery()))[kHead],
       keyHeads = op.reorder(declaredSizes(op.getKey()))[kHead];
  if (!heads.isMultipleOf(*keyHeads.constant()))
    return errorAt(op,
                   "the {0} query heads must be a multiple of the {1} key "
                   "heads; check layout \"{2}\"",
                   heads, keyHeads, op.getLayout().value_or("bhld"));
  return success();
}

LogicalResult AttentionOp::verify() {
  if (getNumResults() > 3)
    return errorAt(*this, "attention has at most 3 results, not {0}",
                   getNumResults());
  if (failed(verifyPrecision(*this, getPrecision())) ||
      failed(verifyOperands(*this, kMaxKeyWidth, kMaxValueWidth)) ||
      failed(verifyNeighborhood(*this)))
    return failure();
  return verifyResult(*this, resultSizes(*this, declaredSizes));
}

//===----------------------------------------------------------------------===//
// The gradients
//===----------------------------------------------------------------------===//

OperandRange AttentionGradOp::getDifferentiated() {
  StringRef of = getOf();
  return getOperands().slice(of == "query"   ? 0
                             : of == "value" ? 2
                                             : 1,
                             1 + (of == "key_value"));
}

void AttentionGradOp::normalize() {
  setLayout(getLayout().value_or("bhld"));
  setPrecision(getPrecision().value_or("f32"));
}

SmallVector<Size> AttentionGradOp::inferSizes() {
  return sizesOf(getDifferentiated().front());
}

void AttentionGradOp::constrainSizes(Constraints &constraints) {
  constrain(*this, constraints);
}

LogicalResult AttentionGradOp::verify() {
  if (!llvm::is_contained({"query", "key", "value", "key_value"}, getOf()))
    return errorAt(
        *this,
        "of is \"{0}\"; use \"query\", \"key\", \"value\" or \"key_value\"",
        getOf());
  if (getCuSeqlensQ() && !getCuSeqlensK())
    return errorAt(*this, "a gradient with cu_seqlens_q needs cu_seqlens_k");
  for (auto [tensor, name] :
       {std::pair{getOut(), "output"}, {getOutGrad(), "output's gradient"}})
    if (int64_t rank = getQuery().getType().getRank();
        tensor.getType().getRank() != rank)
      return errorAt(*this, "the {0} has rank {1}, but the query {2}", name,
                     tensor.getType().getRank(), rank);
  SmallVector<Value> sums = getResults();
  sums.push_back(getOut());
  if (failed(verifyPrecision(*this, getPrecision())) ||
      failed(verifyOperands(*this, kMaxHeadWidth, kMaxHeadWidth)) ||
      failed(verifyFloats(*this, {getQuery(), getOutGrad()}, sums)))
    return failure();

  OperandRange operands = getDifferentiated();
  if (operands.size() != getNumResults())
    return errorAt(*this, "of = \"{0}\" gives {1} results, not {2}", getOf(),
                   operands.size(), getNumResults());
  int64_t widths = 0;
  for (auto [operand, result] : llvm::zip_equal(operands, getResults())) {
    SmallVector<Size> wanted = declaredSizes(operand),
                      own = declaredSizes(result);
    if (!llvm::equal(own, wanted, std::not_fn(conflict)))
      return errorAt(*this, "a gradient has shape {0}, but its operand {1}",
                     shapeText(own), shapeText(wanted));
    widths += *wanted.back().constant();
  }
  if (widths > kMaxHeadWidth)
    return errorAt(*this,
                   "K and V are {0} wide together, but \"key_value\" takes at "
                   "most {1}; use \"key\" and \"value\"",
                   widths, kMaxHeadWidth);
  return success();
}
