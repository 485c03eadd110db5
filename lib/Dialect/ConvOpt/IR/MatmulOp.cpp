#include "Verification.h"

using namespace convopt;

static std::pair<unsigned, unsigned>
lastAxes(TypedValue<RankedTensorType> operand, bool swapped) {
  unsigned last = operand.getType().getRank() - 1;
  return swapped ? std::pair(last, last - 1) : std::pair(last - 1, last);
}

std::pair<unsigned, unsigned> MatmulOp::getAAxes() {
  return lastAxes(getA(), getTransposeA());
}
std::pair<unsigned, unsigned> MatmulOp::getBAxes() {
  return lastAxes(getB(), !getTransposeB());
}

/// The operands' extents along each batch axis, with ones where they have none.
static SmallVector<std::pair<Size, Size>> batchAxes(ArrayRef<Size> a,
                                                    ArrayRef<Size> b) {
  size_t rank = std::max(a.size(), b.size());
  auto extent = [&](ArrayRef<Size> sizes, size_t axis) {
    return axis + sizes.size() < rank ? 1 : sizes[axis + sizes.size() - rank];
  };
  SmallVector<std::pair<Size, Size>> axes;
  for (size_t axis : llvm::seq(rank - 2))
    axes.emplace_back(extent(a, axis), extent(b, axis));
  return axes;
}

static SmallVector<Size> resultSizes(MatmulOp matmul, ArrayRef<Size> a,
                                     ArrayRef<Size> b) {
  SmallVector<Size> result;
  for (const auto &[x, y] : batchAxes(a, b))
    result.push_back(x == 1 ? y : x);
  result.append({a[matmul.getAAxes().first], b[matmul.getBAxes().first]});
  return result;
}

SmallVector<Size> MatmulOp::inferSizes() {
  return resultSizes(*this, sizesOf(getA()), sizesOf(getB()));
}

void MatmulOp::constrainSizes(Constraints &constraints) {
  SmallVector<Size> a = sizesOf(getA()), b = sizesOf(getB());
  for (const auto &[x, y] : batchAxes(a, b))
    if (x != 1 && y != 1)
      constraints.ties.push_back(
          {x, y, "the first operand's batch", "the second's"});
  constraints.ties.push_back({a[getAAxes().second], b[getBAxes().second],
                              "the first operand's K", "the second's"});
  if (getBias())
    constraints.ties.push_back({sizesOf(getBias()).front(), b[getBAxes().first],
                                "the bias's length", "N"});
}

void MatmulOp::normalize() { setPrecision(getPrecision().value_or("f32")); }

LogicalResult MatmulOp::verify() {
  if (failed(verifyLimitsAndNames(*this)) ||
      failed(verifyFloats(*this, {getA(), getB()}, {getBias(), getResult()})) ||
      failed(verifyPrecision(*this, getPrecision())))
    return failure();
  SmallVector<Size> a = declaredSizes(getA()), b = declaredSizes(getB());
  if (a.size() < 2 || b.size() < 2)
    return errorAt(
        *this, "the operands have ranks {0} and {1}, but each needs at least 2",
        a.size(), b.size());

  Size depthA = a[getAAxes().second], depthB = b[getBAxes().second],
       n = b[getBAxes().first];
  for (const auto &[extent, noun] :
       {std::pair(depthA, "K"), {depthB, "K"}, {n, "N"}})
    if (extent == 0)
      return verifyStatic(*this, extent, noun);
  if (conflict(depthA, depthB))
    return errorAt(
        *this,
        "the first operand has K = {0}, but the second has K = {1}; check "
        "transpose_a and transpose_b",
        depthA, depthB);
  for (const auto &[x, y] : batchAxes(a, b))
    if (x != 1 && y != 1 && conflict(x, y))
      return errorAt(
          *this, "batch extents {0} and {1} must be equal, or one of them 1", x,
          y);
  return failure(failed(verifyBias(*this, getBias(), n)) ||
                 failed(verifyResult(*this, resultSizes(*this, a, b))));
}
