// The ops on integers. Each is held with its sign, but an i1 as 0 or 1.
// What MLIR leaves undefined, such as a quotient by zero, admits anything.

#include "Scalar.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APInt.h"
#include "llvm/ADT/StringMap.h"

using namespace convopt;
using namespace convopt::reference;
using llvm::APInt;
namespace ops = llvm::APIntOps;

using Bits = const APInt &;
using Defined = std::optional<APInt>;
/// An op of one operand gets it twice.
using Operation = std::function<Defined(Bits, Bits)>;

constexpr Estimate kUnknown = {0, INFINITY};

template <APInt (APInt::*Divide)(Bits) const, bool IsSigned>
static Defined division(Bits a, Bits b) {
  bool overflows = IsSigned && a.isMinSignedValue() && b.isAllOnes();
  return b.isZero() || overflows ? Defined() : (a.*Divide)(b);
}

template <APInt (APInt::*Shift)(Bits) const>
static Defined shift(Bits a, Bits b) {
  return b.ult(a.getBitWidth()) ? (a.*Shift)(b) : Defined();
}

template <unsigned (APInt::*Count)() const>
static Defined count(Bits a, Bits) {
  return APInt(64, (a.*Count)());
}

/// In the order of `arith.cmpi`'s predicates.
static Operation comparison(int64_t predicate) {
  return [predicate](Bits a, Bits b) {
    bool holds[] = {a == b,   a != b,   a.slt(b), a.sle(b), a.sgt(b),
                    a.sge(b), a.ult(b), a.ule(b), a.ugt(b), a.uge(b)};
    return APInt(1, holds[predicate]);
  };
}

static Operation operationOf(mlir::Operation *op) {
  static const llvm::StringMap<Operation> table = {
      {"arith.addi", [](Bits a, Bits b) { return a + b; }},
      {"arith.subi", [](Bits a, Bits b) { return a - b; }},
      {"arith.muli", [](Bits a, Bits b) { return a * b; }},
      {"arith.divsi", division<&APInt::sdiv, true>},
      {"arith.divui", division<&APInt::udiv, false>},
      {"arith.remsi", division<&APInt::srem, true>},
      {"arith.remui", division<&APInt::urem, false>},
      {"arith.andi", [](Bits a, Bits b) { return a & b; }},
      {"arith.ori", [](Bits a, Bits b) { return a | b; }},
      {"arith.xori", [](Bits a, Bits b) { return a ^ b; }},
      {"arith.shli", shift<&APInt::shl>},
      {"arith.shrsi", shift<&APInt::ashr>},
      {"arith.shrui", shift<&APInt::lshr>},
      {"arith.maxsi", ops::smax},
      {"arith.maxui", ops::umax},
      {"arith.minsi", ops::smin},
      {"arith.minui", ops::umin},
      {"arith.extsi", [](Bits a, Bits) { return a.sext(64); }},
      {"arith.extui", [](Bits a, Bits) { return a.zext(64); }},
      {"arith.trunci", [](Bits a, Bits) { return a; }},
      {"math.absi", [](Bits a, Bits) { return a.abs(); }},
      {"math.ctlz", count<&APInt::countl_zero>},
      {"math.cttz", count<&APInt::countr_zero>},
      {"math.ctpop", count<&APInt::popcount>},
  };
  StringRef name = op->getName().getStringRef();
  return name == "arith.cmpi" ? comparison(integer(op, "predicate", 0))
                              : table.lookup(name);
}

static unsigned widthOf(mlir::Value value) {
  return mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

static APInt bitsOf(double held, unsigned width) {
  return llvm::APIntOps::RoundDoubleToAPInt(held, 128).trunc(width);
}

static double heldOf(Bits bits, unsigned width) {
  return width == 1 ? bits[0] : double(bits.sextOrTrunc(width).getSExtValue());
}

/// The bits that an operand may have, its own first; or none, if they are too
/// many to try.
static SmallVector<APInt, 3> choicesOf(Estimate x, unsigned width) {
  APInt own = bitsOf(x.value, width);
  // An f64 holds no integer beyond this for certain.
  if (std::abs(x.value) > 0x1p53)
    return {};
  if (x.error == 0)
    return {own};
  if (x.error > 1 && width > 1)
    return {};
  return {own, own - 1, own + 1};
}

static ScalarRule ruleOf(const Operation &operation, unsigned from,
                         unsigned to) {
  return [=](ArrayRef<Estimate> operands) {
    std::optional<Estimate> found;
    for (Bits a : choicesOf(operands.front(), from)) {
      for (Bits b : choicesOf(operands.back(), from)) {
        Defined bits = operation(a, b);
        if (!bits)
          return kUnknown;
        double value = heldOf(*bits, to);
        found = found.value_or(Estimate{value});
        found->error = std::max(found->error, std::abs(value - found->value));
      }
    }
    return found.value_or(kUnknown);
  };
}

static ScalarRule fromFloat(unsigned width, bool isSigned) {
  double range = std::ldexp(1, width), least = isSigned ? -range / 2 : 0;
  return [=](ArrayRef<Estimate> operands) -> Estimate {
    auto [x, error] = operands[0];
    double value = std::trunc(x), low = std::trunc(x - error),
           high = std::trunc(x + error);
    if (!(low >= least && high < least + range))
      return kUnknown;
    return {heldOf(bitsOf(value, width), width),
            std::max(value - low, high - value)};
  };
}

static ScalarRule toFloat(unsigned width, bool isSigned, FloatFormat format) {
  return [=](ArrayRef<Estimate> operands) -> Estimate {
    auto [held, error] = operands[0];
    // Without a sign, -1 is no neighbour of 0.
    if (!isSigned && width > 1 && std::abs(held + 0.5) < error)
      return kUnknown;
    double value = bitsOf(held, width).roundToDouble(isSigned);
    return {value, error + (format.epsilon() / 2 + 0x1p-24) *
                               (std::abs(value) + error)};
  };
}

ScalarRule reference::integerRuleOf(mlir::Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "arith.fptosi" || name == "arith.fptoui")
    return fromFloat(widthOf(op->getResult(0)), name == "arith.fptosi");
  if (name == "arith.sitofp" || name == "arith.uitofp")
    return toFloat(widthOf(op->getOperand(0)), name == "arith.sitofp",
                   formatOf(op->getResult(0)));
  Operation operation = operationOf(op);
  if (!operation)
    return nullptr;
  return ruleOf(operation, widthOf(op->getOperand(0)),
                widthOf(op->getResult(0)));
}
