// Moments: first of each thread's own terms, in two passes, and then between
// lanes, by the formula of Chan et al. No sum of squares is ever taken about
// another point than its terms' mean, so a large mean loses nothing.

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

#include <map>

using namespace convopt;
using namespace convopt::tile;

namespace {
enum Total : uint8_t { Count, Sum, Squares };
/// Without a condition, the count is a constant, and costs nothing.
using Moments = SmallVector<Value, 3>;

class Arithmetic {
public:
  Arithmetic(Emitter &emitter, bool hasSquares)
      : emitter(emitter), hasSquares(hasSquares) {}

  /// Of `terms`, each with a condition that may be missing.
  Moments of(ArrayRef<std::pair<Value, Value>> terms);
  Moments merge(const Moments &a, const Moments &b);
  /// `yes` where `condition` holds, and otherwise `no`.
  Moments select(Value condition, const Moments &yes, const Moments &no);
  Moments fromNeighbour(const Moments &own, int bit);

private:
  template <typename Op>
  Value make(Value a, Value b) {
    return emitter.createOrFold<Op>(a, b, arith::FastMathFlags::contract);
  }
  Value constant(float value) {
    return arith::ConstantOp::create(emitter, emitter.getF32FloatAttr(value));
  }
  Value add(Value sum, Value term) {
    return sum ? make<arith::AddFOp>(sum, term) : term;
  }
  Value orZero(Value exists, Value term) {
    return exists ? arith::SelectOp::create(emitter, exists, term, constant(0))
                  : term;
  }
  /// Of no terms, zero.
  Value perTerm(Value total, Value count);

  Emitter &emitter;
  bool hasSquares;
};
} // namespace

static bool isConstant(Value value) {
  return matchPattern(value, m_Constant());
}

Value Arithmetic::perTerm(Value total, Value count) {
  count = make<arith::MaxNumFOp>(count, constant(1));
  return make<arith::MulFOp>(
      total, isConstant(count) ? make<arith::DivFOp>(constant(1), count)
                               : NVVM::RcpApproxFtzF32Op::create(
                                     emitter, count.getType(), count));
}

Moments Arithmetic::of(ArrayRef<std::pair<Value, Value>> terms) {
  Value count, sum, squares;
  for (auto [term, exists] : terms) {
    count = add(count, orZero(exists, constant(1)));
    sum = add(sum, orZero(exists, term));
  }
  if (!hasSquares)
    return {count, sum};
  Value mean = perTerm(sum, count);
  for (auto [term, exists] : terms) {
    Value gap = orZero(exists, make<arith::SubFOp>(term, mean));
    squares = add(squares, make<arith::MulFOp>(gap, gap));
  }
  return {count, sum, squares};
}

Moments Arithmetic::merge(const Moments &a, const Moments &b) {
  Moments both;
  for (auto [x, y] : llvm::zip_equal(a, b))
    both.push_back(add(x, y));
  if (!hasSquares)
    return both;
  Value gap = make<arith::SubFOp>(perTerm(a[Sum], a[Count]),
                                  perTerm(b[Sum], b[Count])),
        weight = perTerm(make<arith::MulFOp>(a[Count], b[Count]), both[Count]);
  both[Squares] =
      add(both[Squares],
          make<arith::MulFOp>(make<arith::MulFOp>(gap, weight), gap));
  return both;
}

Moments Arithmetic::select(Value condition, const Moments &yes,
                           const Moments &no) {
  Moments chosen;
  for (auto [x, y] : llvm::zip_equal(yes, no))
    chosen.push_back(chosen.empty() && isConstant(x)
                         ? x
                         : arith::SelectOp::create(emitter, condition, x, y));
  return chosen;
}

Moments Arithmetic::fromNeighbour(const Moments &own, int bit) {
  return llvm::map_to_vector<3>(own, [&](Value total) {
    return isConstant(total) ? total : emitter.fromNeighbour(total, bit);
  });
}

LogicalResult tile::lower(Emitter &emitter, MomentsOp op) {
  const Fragment &source = emitter.fragment(op.getSource());
  std::map<int, SmallVector<std::pair<Value, Value>>> terms;
  for (Coord place : source.places())
    terms[place[Cols] / op.getRun()].emplace_back(
        emitter.scalar(source[place], source.type),
        op.getExists() ? emitter.scalar(emitter.fragment(op.getExists())[place],
                                        emitter.getI1Type())
                       : Value());
  Arithmetic arithmetic(emitter, !op.getSquares().use_empty());
  std::map<int, Moments> columns;
  for (const auto &[column, own] : terms)
    columns[column] = arithmetic.of(own);

  Layout result = layoutOf(op.getSum());
  for (auto [bit, basis] : llvm::enumerate(source.layout().lanes)) {
    if (!op.combines(basis))
      continue;
    // Of two columns that differ in `halved`, each lane keeps one.
    int halved = result.lanes[bit][Cols];
    Value isUpper =
        emitter.isEqual(arith::AndIOp::create(emitter, emitter.threadNumber(),
                                              emitter.i32(1 << bit)),
                        1 << bit);
    std::map<int, Moments> all = std::exchange(columns, {});
    for (const auto &[column, lower] : all) {
      if (column & halved)
        continue;
      const Moments &upper = all.at(column + halved);
      Moments kept = halved ? arithmetic.select(isUpper, upper, lower) : lower,
              given = halved ? arithmetic.select(isUpper, lower, upper) : lower;
      columns[column] =
          arithmetic.merge(kept, arithmetic.fromNeighbour(given, bit));
    }
  }
  for (size_t total : llvm::seq(columns.at(0).size())) {
    Fragment &fragment = emitter.define(op->getResult(total));
    for (Coord place : fragment.places())
      fragment[place] = {columns.at(place[Cols])[total]};
  }
  return success();
}
