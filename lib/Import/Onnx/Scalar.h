// Writes the body of an elementwise op as a formula: `x * max(x + 3, 0)`.

#ifndef CONVOPT_LIB_IMPORT_ONNX_SCALAR_H
#define CONVOPT_LIB_IMPORT_ONNX_SCALAR_H

#include "convopt/Support/MLIR.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace convopt::onnx {

/// An element of any type, or a number, which takes the type of what it meets.
class Scalar {
public:
  Scalar(ImplicitLocOpBuilder &builder, Value value)
      : value(value), builder(&builder) {}
  Scalar(double number) : number(number) {}

  Type type() const { return value.getType(); }
  bool isFloat() const { return isa<FloatType>(type()); }
  /// As ONNX's Cast.
  Scalar to(Type type) const;
  /// `other`, in this one's type if it is a number.
  Scalar like(Scalar other) const;

  /// An op of one operand. A cast also takes its result's type.
  template <typename Op, typename... Result>
  Scalar apply(Result... result) const {
    return {*builder, Op::create(*builder, Type(result)..., value)};
  }

  /// `FloatOp` of floats, and `IntegerOp` of the others.
  template <typename FloatOp, typename IntegerOp = FloatOp>
  static Scalar combine(Scalar a, Scalar b) {
    unify(a, b);
    if (a.isFloat())
      return {*a.builder, FloatOp::create(*a.builder, a.value, b.value)};
    return {*a.builder, IntegerOp::create(*a.builder, a.value, b.value)};
  }

  friend Scalar operator<(Scalar a, Scalar b);
  friend Scalar operator<=(Scalar a, Scalar b);
  friend Scalar equal(Scalar a, Scalar b);
  friend Scalar where(Scalar condition, Scalar a, Scalar b);

  Value value;

private:
  /// Gives both one type, or refuses.
  static void unify(Scalar &a, Scalar &b);
  static Scalar compare(Scalar a, Scalar b, arith::CmpFPredicate floats,
                        arith::CmpIPredicate integers);

  ImplicitLocOpBuilder *builder = nullptr;
  double number = 0;
};

Scalar operator<(Scalar a, Scalar b);
Scalar operator<=(Scalar a, Scalar b);
Scalar equal(Scalar a, Scalar b);
Scalar where(Scalar condition, Scalar a, Scalar b);
inline Scalar operator>(Scalar a, Scalar b) { return b < a; }
inline Scalar operator>=(Scalar a, Scalar b) { return b <= a; }

inline Scalar operator+(Scalar a, Scalar b) {
  return Scalar::combine<arith::AddFOp, arith::AddIOp>(a, b);
}
inline Scalar operator-(Scalar a, Scalar b) {
  return Scalar::combine<arith::SubFOp, arith::SubIOp>(a, b);
}
inline Scalar operator*(Scalar a, Scalar b) {
  return Scalar::combine<arith::MulFOp, arith::MulIOp>(a, b);
}
inline Scalar operator/(Scalar a, Scalar b) {
  return Scalar::combine<arith::DivFOp, arith::DivSIOp>(a, b);
}
inline Scalar operator-(Scalar a) {
  return a.isFloat() ? a.apply<arith::NegFOp>() : 0 - a;
}
inline Scalar operator&(Scalar a, Scalar b) {
  return Scalar::combine<arith::AndIOp>(a, b);
}
inline Scalar operator|(Scalar a, Scalar b) {
  return Scalar::combine<arith::OrIOp>(a, b);
}
inline Scalar operator^(Scalar a, Scalar b) {
  return Scalar::combine<arith::XOrIOp>(a, b);
}
inline Scalar operator~(Scalar a) { return a ^ -1; }

inline Scalar max(Scalar a, Scalar b) {
  return Scalar::combine<arith::MaximumFOp, arith::MaxSIOp>(a, b);
}
inline Scalar min(Scalar a, Scalar b) {
  return Scalar::combine<arith::MinimumFOp, arith::MinSIOp>(a, b);
}
inline Scalar abs(Scalar x) {
  return x.isFloat() ? x.apply<math::AbsFOp>() : max(x, -x);
}
inline Scalar exp(Scalar x) { return x.apply<math::ExpOp>(); }
inline Scalar log(Scalar x) { return x.apply<math::LogOp>(); }
inline Scalar sqrt(Scalar x) { return x.apply<math::SqrtOp>(); }
inline Scalar tanh(Scalar x) { return x.apply<math::TanhOp>(); }

} // namespace convopt::onnx

#endif // CONVOPT_LIB_IMPORT_ONNX_SCALAR_H
