// ONNX's elementwise ops, each as a formula. Chains of them fuse later, so an
// activation that an exporter has spelt out, such as GELU, comes to the same
// code as its own op.

#include "Node.h"

#include <numbers>

using namespace convopt;
using namespace convopt::onnx;
using Elements = ArrayRef<Scalar>;

/// The rule for an op of one input, which may read the node's attributes.
static Rule unary(std::function<Scalar(Scalar, const Node &)> formula) {
  return [=](Tensors &b, const Node &node) {
    return b.map(node[0], [&](Elements x) { return formula(x[0], node); });
  };
}

static Rule unary(Scalar (*formula)(Scalar)) {
  return unary([=](Scalar x, const Node &) { return formula(x); });
}

template <typename Op>
static Rule function() {
  return unary([](Scalar x) { return x.apply<Op>(); });
}

static Rule binary(Scalar (*formula)(Scalar, Scalar)) {
  return [=](Tensors &b, const Node &node) {
    return b.map({node[0], node[1]},
                 [&](Elements x) { return formula(x[0], x[1]); });
  };
}

static Tensor reduceInputs(Tensors &b, const Node &node,
                           Scalar (*formula)(Scalar, Scalar)) {
  Tensor result = node[0];
  for (size_t index : llvm::seq<size_t>(1, node.inputs.size()))
    result = b.map({result, node[index]},
                   [&](Elements x) { return formula(x[0], x[1]); });
  return result;
}

static Rule variadic(Scalar (*formula)(Scalar, Scalar)) {
  return [=](Tensors &b, const Node &node) {
    return reduceInputs(b, node, formula);
  };
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

static Scalar sigmoid(Scalar x) { return 1 / (1 + exp(-x)); }
static Scalar expm1(Scalar x) { return x.apply<math::ExpM1Op>(); }
static Scalar clamp(Scalar x, double low, double high) {
  return min(max(x, low), high);
}

/// In a form that does not overflow.
static Scalar softplus(Scalar x) {
  return max(x, 0) + exp(-abs(x)).apply<math::Log1pOp>();
}

static Scalar gelu(Scalar x, const Node &node) {
  using namespace std::numbers;
  if (node.word("approximate", {"none", "tanh"}) == "none")
    return x * 0.5 * (1 + (x * (1 / sqrt2)).apply<math::ErfOp>());
  return x * 0.5 *
         (1 + tanh((x + x * x * x * 0.044715) * (sqrt2 * inv_sqrtpi)));
}

static void addActivations(Rules &rules) {
  rules["Celu"] = unary([](Scalar x, const Node &node) {
    double alpha = node.real("alpha", 1);
    return max(x, 0) + min(alpha * expm1(x / alpha), 0);
  });
  rules["Elu"] = unary([](Scalar x, const Node &node) {
    return where(x < 0, node.real("alpha", 1) * expm1(x), x);
  });
  rules["Gelu"] = unary(gelu);
  rules["HardSigmoid"] = unary([](Scalar x, const Node &node) {
    return clamp(x * node.real("alpha", 0.2) + node.real("beta", 0.5), 0, 1);
  });
  rules["HardSwish"] =
      unary([](Scalar x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); });
  rules["LeakyRelu"] = unary([](Scalar x, const Node &node) {
    return where(x < 0, x * node.real("alpha", 0.01), x);
  });
  rules["Mish"] = unary([](Scalar x) { return x * tanh(softplus(x)); });
  rules["PRelu"] =
      binary([](Scalar x, Scalar slope) { return where(x < 0, x * slope, x); });
  rules["Relu"] = unary([](Scalar x) { return max(x, 0); });
  rules["Selu"] = unary([](Scalar x, const Node &node) {
    return node.real("gamma", 1.0507009873554805) *
           where(x > 0, x, node.real("alpha", 1.6732632423543772) * expm1(x));
  });
  rules["Shrink"] = unary([](Scalar x, const Node &node) {
    double bias = node.real("bias", 0), bound = node.real("lambd", 0.5);
    return where(x < -bound, x + bias, where(x > bound, x - bias, 0));
  });
  rules["Sigmoid"] = unary(sigmoid);
  rules["Softplus"] = unary(softplus);
  rules["Softsign"] = unary([](Scalar x) { return x / (1 + abs(x)); });
  rules["Swish"] = unary([](Scalar x, const Node &node) {
    return x * sigmoid(x * node.real("alpha", 1));
  });
  rules["ThresholdedRelu"] = unary([](Scalar x, const Node &node) {
    return where(x > node.real("alpha", 1), x, 0);
  });
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

static Tensor clip(Tensors &b, const Node &node) {
  Tensor result = node[0];
  for (size_t index : {1, 2}) {
    StringRef name = index == 1 ? "min" : "max";
    Tensor bound = node.optional(index);
    if (node.attribute(name) && result.isFloat())
      bound = Tensor::scalar(result.element, node.real(name, 0));
    if (bound)
      result = b.map({result, bound}, [&](Elements x) {
        return index == 1 ? max(x[0], x[1]) : min(x[0], x[1]);
      });
  }
  return result;
}

static Scalar multiplyOut(Scalar x, int power) {
  if (power < 2)
    return power == 1 ? x : x.like(1);
  Scalar half = multiplyOut(x, power / 2);
  return power % 2 ? half * half * x : half * half;
}

static Tensor power(Tensors &b, const Node &node) {
  std::optional<double> exponent = node[1].uniform();
  // More products would lose more than the function does.
  int most = node[0].isFloat() ? 4 : 63;
  bool isSmall = exponent && exponent >= 0 && exponent <= most &&
                 exponent == std::trunc(*exponent);
  if (!isSmall && !node[0].isFloat())
    refuse("an integer can be raised only to a constant from 0 to {0}", most);
  return b.map({node[0], node[1]}, [&](Elements x) {
    if (isSmall)
      return multiplyOut(x[0], int(*exponent));
    return Scalar::combine<math::PowFOp>(x[0].to(b.getF32Type()),
                                         x[1].to(b.getF32Type()))
        .to(x[0].type());
  });
}

static Tensor modulo(Tensors &b, const Node &node) {
  if (node[0].isFloat())
    refuse("the remainder of floats is not supported");
  // The sign is the dividend's with `fmod`, and otherwise the divisor's.
  bool isPositive = node[1].uniform() > 0;
  bool isOfSizes = node[0].symbolic && isPositive;
  return b.map({node[0], node[1]}, [&](Elements x) {
    Scalar rest = Scalar::combine<arith::RemSIOp>(x[0], x[1]);
    if (node.integer("fmod", 0) || isOfSizes)
      return rest;
    return where(~equal(rest, 0) & ((rest ^ x[1]) < 0), rest + x[1], rest);
  });
}

static Tensor convert(Tensors &b, const Node &node) {
  auto to = DataType(node.integer("to"));
  Type element = elementTypeOf(to, b.getContext());
  // Exporters compute scales and shapes in double, and keep masks in bytes.
  if (to == DataType::Double && node[0].isKnown())
    element = b.getF32Type();
  if (to == DataType::Uint8 && node[0].element.isInteger(1))
    element = b.getI32Type();
  if (!element)
    refuse("a cast to {0} is not supported; use float, float16, bfloat16, "
           "int32, int64 or bool",
           nameOf(to));
  return b.convert(node[0], element);
}

void onnx::addElementwiseRules(Rules &rules) {
  addActivations(rules);
  rules["Acos"] = function<math::AcosOp>();
  rules["Acosh"] = function<math::AcoshOp>();
  rules["Asin"] = function<math::AsinOp>();
  rules["Asinh"] = function<math::AsinhOp>();
  rules["Atan"] = function<math::AtanOp>();
  rules["Atanh"] = function<math::AtanhOp>();
  rules["Ceil"] = function<math::CeilOp>();
  rules["Cos"] = function<math::CosOp>();
  rules["Cosh"] = function<math::CoshOp>();
  rules["Erf"] = function<math::ErfOp>();
  rules["Exp"] = function<math::ExpOp>();
  rules["Expm1"] = function<math::ExpM1Op>();
  rules["Floor"] = function<math::FloorOp>();
  rules["Log"] = function<math::LogOp>();
  rules["Log1p"] = function<math::Log1pOp>();
  rules["Round"] = function<math::RoundEvenOp>();
  rules["Sin"] = function<math::SinOp>();
  rules["Sinh"] = function<math::SinhOp>();
  rules["Sqrt"] = function<math::SqrtOp>();
  rules["Tan"] = function<math::TanOp>();
  rules["Tanh"] = function<math::TanhOp>();

  rules["Abs"] = unary(abs);
  rules["Neg"] = unary(operator-);
  rules["Reciprocal"] = unary([](Scalar x) { return 1 / x; });
  rules["Sign"] =
      unary([](Scalar x) { return where(x > 0, 1, where(x < 0, -1, x)); });
  rules["Add"] = binary(operator+);
  rules["Sub"] = binary(operator-);
  rules["Mul"] = binary(operator*);
  rules["Div"] = binary(operator/);
  rules["Max"] = variadic(max);
  rules["Min"] = variadic(min);
  rules["Sum"] = variadic(operator+);
  rules["Mean"] = [](Tensors &b, const Node &node) {
    return b.map(reduceInputs(b, node, operator+),
                 [&](Elements x) { return x[0] / double(node.inputs.size()); });
  };
  rules["Clip"] = clip;
  rules["Mod"] = modulo;
  rules["Pow"] = power;

  rules["Equal"] = binary(equal);
  rules["Greater"] = binary(operator>);
  rules["GreaterOrEqual"] = binary(operator>=);
  rules["Less"] = binary(operator<);
  rules["LessOrEqual"] = binary(operator<=);
  rules["IsNaN"] = unary([](Scalar x) { return ~equal(x, x); });
  rules["IsInf"] = unary([](Scalar x, const Node &node) {
    return (equal(x, INFINITY) &
            double(node.integer("detect_positive", 1) != 0)) |
           (equal(x, -INFINITY) &
            double(node.integer("detect_negative", 1) != 0));
  });
  rules["And"] = rules["BitwiseAnd"] = binary(operator&);
  rules["Or"] = rules["BitwiseOr"] = binary(operator|);
  rules["Xor"] = rules["BitwiseXor"] = binary(operator^);
  rules["Not"] = rules["BitwiseNot"] = unary(operator~);
  rules["Where"] = [](Tensors &b, const Node &node) {
    return b.map({node[0], node[1], node[2]},
                 [](Elements x) { return where(x[0], x[1], x[2]); });
  };

  rules["Cast"] = convert;
  rules["CastLike"] = [](Tensors &b, const Node &node) {
    return b.convert(node[0], node[1].element);
  };
}
