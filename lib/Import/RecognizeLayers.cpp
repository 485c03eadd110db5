// Finds the softmaxes and norms that a front end wrote out, so that each takes
// one kernel and not one for each reduction and the work between.
//
//   softmax       e / sum(e)                     e = exp(s),  s = x - max(x)
//   log-softmax   s - log(sum(exp(s)))
//   layer norm    d * rsqrt(mean(d * d) + eps)   d = x - mean(x)
//   RMS norm      x * rsqrt(mean(x * x) + eps)
//
// A quotient may be a product with a reciprocal, and a mean a scaled sum. A
// scale and a bias stay elementwise work, and so become the epilogue.

#include "Producers.h"
#include "Reductions.h"
#include "Replace.h"

#include "convopt/Dialect/ConvOpt/ConvOpt.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace convopt;
using namespace convopt::raising;

namespace {
/// A value within the formula for an element of some root tensor.
struct Term {
  /// A tensor, or a scalar in the body of an elementwise op.
  Value value;
  /// The root's axis for each axis of the tensor, or each loop of that op; -1
  /// where there is only one element.
  Axes axes;

  explicit operator bool() const { return bool(value); }
  bool operator==(const Term &) const = default;

  Term unwrapped() const;
  /// The last tensor on the way through all that changes no value.
  Term source() const;
  /// The op that computes it, past all that changes no value.
  Term computed() const;

  /// Its operands, if an `Op` computes it.
  template <typename Op>
  SmallVector<Term, 2> operandsOf() const {
    Term own = computed();
    Op op = own ? own.value.getDefiningOp<Op>() : nullptr;
    SmallVector<Term, 2> operands;
    for (Value operand : op ? op->getOperands() : ValueRange())
      operands.push_back({operand, own.axes});
    return operands;
  }
  template <typename Op>
  Term operandOf() const {
    SmallVector<Term, 2> operands = operandsOf<Op>();
    return operands.empty() ? Term() : operands.front();
  }
  std::optional<double> constant() const {
    Value own = computed().value;
    FloatAttr uniform = own ? uniformValueOf(own) : FloatAttr();
    return uniform ? std::optional(uniform.getValueAsDouble()) : std::nullopt;
  }
};

/// A reduction of `terms`, which has the root's axes.
struct Totalled {
  Term terms;
  SmallVector<unsigned> axes;
};
} // namespace

/// `tensor`, whose i-th axis is the root's `axisOf(i)`.
static Term along(Value tensor, function_ref<int64_t(int64_t)> axisOf) {
  Term term = {tensor};
  if (auto type = dyn_cast<RankedTensorType>(tensor.getType()))
    for (auto [axis, extent] : llvm::enumerate(type.getShape()))
      term.axes.push_back(extent == 1 ? -1 : axisOf(axis));
  return term;
}

static Term whole(Value tensor) { return along(tensor, std::identity()); }

/// One step closer to what computes it: into an elementwise op or out to its
/// input, or past a widening or a view that keeps axes whole. Null at the end.
Term Term::unwrapped() const {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto op = dyn_cast<linalg::LinalgOp>(argument.getOwner()->getParentOp());
    if (!op)
      return {};
    OpOperand *operand = op.getMatchingOpOperand(argument);
    AffineMap map = op.getMatchingIndexingMap(operand);
    // An index that is no loop picks among several elements.
    Term input = along(operand->get(), [&](int64_t axis) {
      auto loop = dyn_cast<AffineDimExpr>(map.getResult(axis));
      return loop ? axes[loop.getPosition()] : -2;
    });
    return llvm::is_contained(input.axes, -2) ? Term() : input;
  }
  Operation *op = value.getDefiningOp();
  if (isa<arith::ExtFOp>(op) || (isa<arith::TruncFOp>(op) &&
                                 matchPattern(op->getOperand(0), m_Constant())))
    return {op->getOperand(0), axes};
  if (isa<tensor::CastOp>(op) &&
      isa<RankedTensorType>(op->getOperand(0).getType()))
    return along(op->getOperand(0), [&](int64_t axis) { return axes[axis]; });
  if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op)) {
    Term input = along(op->getOperand(0), [](int64_t) { return -1; });
    for (auto [axis, root] : llvm::enumerate(axes)) {
      if (root >= 0 && sourceAxisOf(op, axis) < 0)
        return {};
      if (root >= 0)
        input.axes[sourceAxisOf(op, axis)] = root;
    }
    return input;
  }
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || op->getNumResults() != 1 ||
      !structured.isAllParallelLoops() ||
      !structured.getIndexingMapsArray().back().isPermutation())
    return {};
  Term body = {structured.getBlock()->back().getOperand(0), axes};
  for (auto [axis, root] : llvm::enumerate(axes))
    body.axes[structured.getIndexingMapsArray().back().getDimPosition(axis)] =
        root;
  return body;
}

Term Term::source() const {
  Term last;
  for (Term next = *this; next; next = next.unwrapped())
    if (isa<RankedTensorType>(next.value.getType()))
      last = next;
  return last;
}

Term Term::computed() const {
  Term last;
  for (Term next = *this; next; next = next.unwrapped())
    last = next;
  return last;
}

/// Both orders of the operands of a sum or a product.
template <typename Op>
static SmallVector<std::pair<Term, Term>, 2> eitherOrder(const Term &term) {
  SmallVector<Term, 2> operands = term.operandsOf<Op>();
  if (operands.empty())
    return {};
  return {{operands[0], operands[1]}, {operands[1], operands[0]}};
}

/// The dividend and the divisor.
static std::pair<Term, Term> quotientOf(const Term &term) {
  if (auto operands = term.operandsOf<arith::DivFOp>(); !operands.empty())
    return {operands[0], operands[1]};
  for (const auto &[a, b] : eitherOrder<arith::MulFOp>(term))
    if (auto inverse = b.operandsOf<arith::DivFOp>();
        !inverse.empty() && inverse[0].constant() == 1)
      return {a, inverse[1]};
  return {};
}

/// If `term` is that kind of total, and is broadcast back along the same axes.
static std::optional<Totalled> totalOf(const Term &term, StringRef kind) {
  Term own = term.computed();
  auto op = own ? own.value.getDefiningOp<convopt::ReduceOp>() : nullptr;
  if (!op || op.getKind() != kind)
    return std::nullopt;
  Totalled total = {whole(op.getInput()), op.getReducedAxes()};
  Axes kept = total.terms.axes;
  for (unsigned axis : llvm::reverse(total.axes)) {
    if (op.keepsAxes())
      kept[axis] = -1;
    else
      kept.erase(kept.begin() + axis);
  }
  return kept == own.axes ? std::optional(total) : std::nullopt;
}

static std::optional<Totalled> meanOf(const Term &term) {
  auto scaledSum = [](const Term &sum, double count) {
    std::optional<Totalled> total = totalOf(sum, "sum");
    for (unsigned axis : total ? total->axes : ArrayRef<unsigned>())
      count /= double(shapeOf(total->terms.value)[axis]);
    // A reciprocal has been rounded to f32.
    return std::abs(count - 1) < 0x1p-22 ? total : std::nullopt;
  };
  if (auto [sum, count] = quotientOf(term); count.constant())
    return scaledSum(sum, *count.constant());
  for (const auto &[sum, factor] : eitherOrder<arith::MulFOp>(term))
    if (factor.constant())
      return scaledSum(sum, 1 / *factor.constant());
  return totalOf(term, "mean");
}

/// If `term` is a tensor less a total of itself that `find` knows, that total.
static std::optional<Totalled>
shiftOf(const Term &term,
        function_ref<std::optional<Totalled>(const Term &)> find) {
  SmallVector<Term, 2> operands = term.operandsOf<arith::SubFOp>();
  std::optional<Totalled> total =
      operands.empty() ? std::nullopt : find(operands[1]);
  if (!total || total->terms.source() != operands[0].source())
    return std::nullopt;
  return total;
}

/// The tensor that `total` reduces, before any widening, if it fits `root`.
static Value inputOf(const Totalled &total, Value root) {
  for (Value input : {total.terms.source().value, total.terms.value})
    if (shapeOf(input) == shapeOf(root) &&
        whole(input).source() == total.terms.source())
      return input;
  return {};
}

static Value recognizeSoftmax(Views &views, Value root) {
  auto [weight, sum] = quotientOf(whole(root));
  Term shifted = weight.operandOf<math::ExpOp>();
  SmallVector<Term, 2> logs = whole(root).operandsOf<arith::SubFOp>();
  if (!logs.empty())
    std::tie(shifted, sum) =
        std::pair(logs[0], logs[1].operandOf<math::LogOp>());

  auto maximumOf = [](const Term &term) { return totalOf(term, "max"); };
  std::optional<Totalled> peak = shiftOf(shifted, maximumOf),
                          weights = totalOf(sum, "sum");
  if (!peak || !weights || peak->axes.size() != 1 ||
      weights->axes != peak->axes ||
      weights->terms.operandOf<math::ExpOp>().computed() != shifted.computed())
    return {};
  Value input = inputOf(*peak, root);
  if (!input)
    return {};
  return convopt::SoftmaxOp::create(views, root.getType(), input,
                                    peak->axes.front(), !logs.empty());
}

/// What `term` divides, and that by whose square root it does.
static std::pair<Term, Term> overRootOf(const Term &term) {
  for (const auto &[a, b] : eitherOrder<arith::MulFOp>(term))
    if (Term radicand = b.operandOf<math::RsqrtOp>())
      return {a, radicand};
  auto [dividend, divisor] = quotientOf(term);
  return {dividend, divisor.operandOf<math::SqrtOp>()};
}

static Term squaredBy(const Term &term) {
  if (auto power = term.operandsOf<math::PowFOp>(); !power.empty())
    return power[1].constant() == 2 ? power[0] : Term();
  auto factors = term.operandsOf<arith::MulFOp>();
  return !factors.empty() && factors[0].computed() == factors[1].computed()
             ? factors[0]
             : Term();
}

static Value recognizeNorm(Views &views, Value root) {
  auto [scaled, radicand] = overRootOf(whole(root));
  SmallVector<std::pair<Term, double>> readings = {{radicand, 0}};
  for (const auto &[variance, added] : eitherOrder<arith::AddFOp>(radicand))
    if (added.constant() >= 0 && std::isfinite(*added.constant()))
      readings.emplace_back(variance, *added.constant());
  for (const auto &[variance, epsilon] : readings) {
    std::optional<Totalled> squares = meanOf(variance);
    Term squared = squares ? squaredBy(squares->terms) : Term();
    if (!squared)
      continue;
    // The two differences may each have a mean of their own.
    std::optional<Totalled> mean = shiftOf(scaled, meanOf),
                            other = shiftOf(squared, meanOf);
    bool isCentred = mean && other && mean->axes == squares->axes &&
                     other->axes == squares->axes &&
                     mean->terms.source() == other->terms.source();
    if (!isCentred && (!scaled.source() || scaled.source() != squared.source()))
      continue;
    Value input = inputOf(isCentred ? *mean : Totalled{scaled.source()}, root);
    if (!input)
      continue;
    auto norm =
        NormOp::create(views, root.getType(), input, /*scale=*/Value(),
                       /*bias=*/Value(), isCentred ? "layer" : "rms", epsilon);
    norm.setAxesAttr(
        views.getI64ArrayAttr(llvm::to_vector_of<int64_t>(squares->axes)));
    return norm;
  }
  return {};
}

void raising::recognizeLayers(func::FuncOp function) {
  if (function.getOps<convopt::ReduceOp>().empty())
    return;
  for (Operation &op : function.front()) {
    if (op.getNumResults() != 1 ||
        llvm::errorToBool(checkTensors(op.getResults())))
      continue;
    Views views(&op);
    Value root = op.getResult(0);
    if (Value softmax = recognizeSoftmax(views, root))
      root.replaceAllUsesWith(softmax);
    else if (Value norm = recognizeNorm(views, root))
      root.replaceAllUsesWith(norm);
  }
}
