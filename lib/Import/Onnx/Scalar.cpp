#include "Scalar.h"

#include "Model.h"

using namespace convopt;
using namespace convopt::onnx;
using namespace mlir::arith;

Scalar Scalar::like(Scalar other) const {
  if (other.value)
    return other;
  TypedAttr constant =
      isFloat()
          ? TypedAttr(builder->getFloatAttr(type(), other.number))
          : builder->getIntegerAttr(
                type(), APInt(64, int64_t(other.number), /*isSigned=*/true)
                            .trunc(type().getIntOrFloatBitWidth()));
  return {*builder, ConstantOp::create(*builder, constant)};
}

void Scalar::unify(Scalar &a, Scalar &b) {
  a = b.like(a);
  b = a.like(b);
  if (a.type() != b.type())
    refuse("its inputs are {0} and {1}, but must have one type", a.type(),
           b.type());
}

Scalar Scalar::compare(Scalar a, Scalar b, CmpFPredicate floats,
                       CmpIPredicate integers) {
  unify(a, b);
  if (a.isFloat())
    return {*a.builder, CmpFOp::create(*a.builder, floats, a.value, b.value)};
  return {*a.builder, CmpIOp::create(*a.builder, integers, a.value, b.value)};
}

Scalar onnx::operator<(Scalar a, Scalar b) {
  return Scalar::compare(a, b, CmpFPredicate::OLT, CmpIPredicate::slt);
}

Scalar onnx::operator<=(Scalar a, Scalar b) {
  return Scalar::compare(a, b, CmpFPredicate::OLE, CmpIPredicate::sle);
}

Scalar onnx::equal(Scalar a, Scalar b) {
  return Scalar::compare(a, b, CmpFPredicate::OEQ, CmpIPredicate::eq);
}

Scalar onnx::where(Scalar condition, Scalar a, Scalar b) {
  Scalar::unify(a, b);
  return {*a.builder,
          SelectOp::create(*a.builder, condition.value, a.value, b.value)};
}

Scalar Scalar::to(Type wanted) const {
  if (type() == wanted)
    return *this;
  if (wanted.isInteger(1))
    return ~equal(*this, 0);
  bool isBool = type().isInteger(1);
  if (isFloat() && isa<FloatType>(wanted))
    return type().isF32() ? apply<TruncFOp>(wanted)
                          : apply<ExtFOp>(builder->getF32Type()).to(wanted);
  if (isFloat())
    return apply<FPToSIOp>(wanted);
  if (isa<FloatType>(wanted))
    return isBool ? apply<UIToFPOp>(wanted) : apply<SIToFPOp>(wanted);
  if (type().getIntOrFloatBitWidth() > wanted.getIntOrFloatBitWidth())
    return apply<TruncIOp>(wanted);
  return isBool ? apply<ExtUIOp>(wanted) : apply<ExtSIOp>(wanted);
}
