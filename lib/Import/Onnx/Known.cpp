// Tensors whose elements are known when importing, and arithmetic on them.

#include "Tensors.h"

#include "convopt/Dialect/Tile/ElementTypes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <bit>
#include <cstring>

using namespace convopt;
using namespace convopt::onnx;

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

std::optional<int64_t> onnx::knownCount(ArrayRef<Size> shape) {
  std::optional<int64_t> count = product(shape).constant();
  bool isStatic = llvm::all_of(
      shape, [](const Size &size) { return size.constant().has_value(); });
  return isStatic && count <= kMaxKnown ? count : std::nullopt;
}

/// `number` as a float, unless it depends on a run-time size.
static std::optional<double> realOf(const Number &number) {
  if (auto *size = std::get_if<Size>(&number))
    return size->constant();
  return std::get<double>(number);
}

Tensor Tensor::constant(Shape shape, Type element, ArrayRef<Number> numbers) {
  Tensor tensor{std::move(shape), element};
  if (!llvm::all_of(numbers, realOf)) {
    tensor.symbolic = std::make_shared<std::vector<Number>>(numbers.vec());
    return tensor;
  }
  std::optional<FloatFormat> format = formatOf(element);
  std::string bytes;
  for (const Number &number : numbers) {
    uint64_t bits = format ? format->encode(*realOf(number))
                           : *std::get<Size>(number).constant();
    bytes.append(reinterpret_cast<const char *>(&bits), tile::bytesOf(element));
  }
  tensor.bytes = shareBytes(std::move(bytes));
  return tensor;
}

bool Tensor::isKnown() const {
  return symbolic || (bytes && knownCount(shape));
}

static uint64_t bitsAt(StringRef bytes, size_t index, unsigned width) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + index * width, width);
  return bits;
}

std::vector<Number> Tensor::numbers() const {
  if (symbolic)
    return *symbolic;
  std::optional<FloatFormat> format = formatOf(element);
  unsigned width = tile::bytesOf(element);
  std::vector<Number> numbers;
  for (size_t index : llvm::seq(bytes->size() / width)) {
    uint64_t bits = bitsAt(*bytes, index, width);
    if (format)
      numbers.emplace_back(format->decode(bits));
    else
      numbers.emplace_back(
          Size(width == 1 ? bits != 0 : llvm::SignExtend64(bits, 8 * width)));
  }
  return numbers;
}

std::optional<double> Tensor::uniform() const {
  if (!isKnown())
    return std::nullopt;
  std::vector<Number> all = numbers();
  return !all.empty() && llvm::all_equal(all) ? realOf(all.front())
                                              : std::nullopt;
}

Type onnx::elementTypeOf(DataType type, MLIRContext *context) {
  Builder builder(context);
  switch (type) {
  case DataType::Float:
    return builder.getF32Type();
  case DataType::Float16:
    return builder.getF16Type();
  case DataType::Bfloat16:
    return builder.getBF16Type();
  case DataType::Int32:
    return builder.getI32Type();
  case DataType::Int64:
    return builder.getI64Type();
  case DataType::Bool:
    return builder.getI1Type();
  default:
    return {};
  }
}

/// The elements of `proto`, which are `From`s, as `To`s.
template <typename From, typename To>
static SharedBytes converted(const TensorProto &proto, int64_t count,
                             Weights &weights) {
  SharedBytes source = weights.bytesOf(proto, count, sizeof(From));
  std::string bytes(count * sizeof(To), '\0');
  for (int64_t index : llvm::seq(count)) {
    From from;
    std::memcpy(&from, source->data() + index * sizeof(From), sizeof(From));
    To to = from; // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    std::memcpy(&bytes[index * sizeof(To)], &to, sizeof(To));
  }
  return shareBytes(std::move(bytes));
}

Tensor onnx::load(const TensorProto &proto, Weights &weights,
                  MLIRContext *context) {
  Tensor tensor{Shape(proto.dims.begin(), proto.dims.end()),
                elementTypeOf(proto.type, context)};
  int64_t count = *product(tensor.shape).constant();
  auto isExtent = [](int64_t n) { return n >= 0 && n <= kMaxExtent; };
  if (!llvm::all_of(proto.dims, isExtent) || count > kMaxElements)
    refuse("'{0}' has the shape [{1}], but extents lie from 0 to {2}, and a "
           "tensor has at most 2^40 elements",
           proto.name, llvm::iterator_range(proto.dims), kMaxExtent);
  auto as = [&](DataType type, auto convert) {
    tensor.element = elementTypeOf(type, context);
    tensor.bytes = convert(proto, count, weights);
    return tensor;
  };
  switch (proto.type) {
  case DataType::Double:
    return as(DataType::Float, converted<double, float>);
  case DataType::Int8:
    return as(DataType::Int32, converted<int8_t, int32_t>);
  case DataType::Uint8:
    return as(DataType::Int32, converted<uint8_t, int32_t>);
  case DataType::Int16:
    return as(DataType::Int32, converted<int16_t, int32_t>);
  case DataType::Uint16:
    return as(DataType::Int32, converted<uint16_t, int32_t>);
  case DataType::Uint32:
    return as(DataType::Int64, converted<uint32_t, int64_t>);
  default:
    if (!tensor.element)
      refuse("'{0}' holds {1}, which is not supported", proto.name,
             nameOf(proto.type));
    tensor.bytes = weights.bytesOf(proto, count, tile::bytesOf(tensor.element));
    return tensor;
  }
}

//===----------------------------------------------------------------------===//
// Arithmetic on sizes
//===----------------------------------------------------------------------===//

static Size valueOf(const Size::Factor &factor) {
  return factor.dividend ? factor.dividend->floorDiv(factor.divisor)
                         : Size::symbol(factor.symbol);
}

static std::optional<Size> divideTerms(const Size::Term &a,
                                       const Size::Term &b) {
  auto factors = llvm::map_to_vector(a.factors, valueOf);
  for (const Size::Factor &factor : b.factors) {
    Size *same = llvm::find(factors, valueOf(factor));
    if (same == factors.end())
      return std::nullopt;
    factors.erase(same);
  }
  if (a.coefficient % b.coefficient != 0)
    return std::nullopt;
  return product(factors) * (a.coefficient / b.coefficient);
}

std::optional<Size> onnx::quotient(const Size &a, const Size &b) {
  if (std::optional<int64_t> divisor = b.constant())
    return divisor > 0 ? std::optional(a.floorDiv(*divisor)) : std::nullopt;
  // Long division, by a term of the highest degree. No shape takes many steps.
  constexpr int kMaxSteps = 64;
  const Size::Term &leading =
      *llvm::max_element(b.terms(), [](const auto &x, const auto &y) {
        return x.factors.size() < y.factors.size();
      });
  Size result, rest = a;
  for (int step = 0; step < kMaxSteps && rest != 0; ++step) {
    std::optional<Size> part;
    for (const Size::Term &term : rest.terms())
      part = part ? part : divideTerms(term, leading);
    if (!part)
      break;
    result += *part;
    rest = rest - *part * b;
  }
  return rest == 0 ? std::optional(result) : std::nullopt;
}

/// Whether `a` and `b` compare so, if that holds or fails at every size.
static std::optional<Size> decide(arith::CmpIPredicate predicate, const Size &a,
                                  const Size &b) {
  auto [least, most] = (a - b).range({});
  auto holds = [&](int64_t difference) {
    return arith::applyCmpPredicate(
        predicate, APInt(64, difference, /*isSigned=*/true), APInt(64, 0));
  };
  if (holds(least) != holds(most) ||
      holds(least) != holds(std::clamp<int64_t>(0, least, most)))
    return std::nullopt;
  return holds(least);
}

/// `op` of operands that are whole numbers, and not all constants.
static std::optional<Size> evaluateSizes(Operation *op, ArrayRef<Size> x) {
  using namespace arith;
  using Result = std::optional<Size>;
  auto choose = [&](CmpIPredicate predicate) -> Result {
    Result first = decide(predicate, x[0], x[1]);
    return first ? Result(x[first == 1 ? 0 : 1]) : std::nullopt;
  };
  return llvm::TypeSwitch<Operation *, Result>(op)
      .Case<AddIOp, AddFOp>([&](auto) { return x[0] + x[1]; })
      .Case<SubIOp, SubFOp>([&](auto) { return x[0] - x[1]; })
      .Case<MulIOp, MulFOp>([&](auto) { return x[0] * x[1]; })
      .Case<DivSIOp, RemSIOp>([&](auto) -> Result {
        // These round towards zero, which is down for what a size can be.
        Result whole =
            x[0].range({}).max > 0 ? quotient(x[0], x[1]) : std::nullopt;
        return whole && isa<RemSIOp>(op) ? x[0] - *whole * x[1] : whole;
      })
      .Case([&](DivFOp) {
        Result whole = quotient(x[0], x[1]);
        return whole && *whole * x[1] == x[0] ? whole : std::nullopt;
      })
      .Case([&](CmpIOp compare) {
        return decide(compare.getPredicate(), x[0], x[1]);
      })
      .Case([&](MaxSIOp) { return choose(CmpIPredicate::sge); })
      .Case([&](MinSIOp) { return choose(CmpIPredicate::sle); })
      .Case<ExtSIOp, TruncIOp, SIToFPOp, FPToSIOp, math::FloorOp, math::CeilOp>(
          [&](auto) { return x[0]; })
      .Default(Result());
}

static Attribute attributeOf(const Number &number, Type type) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, *realOf(number));
  return IntegerAttr::get(
      type, APInt(64, *std::get<Size>(number).constant(), /*isSigned=*/true)
                .trunc(type.getIntOrFloatBitWidth()));
}

/// `op` of constants, by MLIR's own folder.
static std::optional<Number> fold(Operation *op, ArrayRef<Number> operands) {
  SmallVector<Attribute, 3> attributes;
  for (auto [number, type] : llvm::zip_equal(operands, op->getOperandTypes()))
    attributes.push_back(attributeOf(number, type));
  SmallVector<OpFoldResult, 1> results;
  if (failed(op->fold(attributes, results)) || results.empty())
    return std::nullopt;
  if (auto same = dyn_cast<Value>(results[0])) {
    for (auto [operand, number] : llvm::zip_equal(op->getOperands(), operands))
      if (operand == same)
        return number;
    return std::nullopt;
  }
  Attribute result = cast<Attribute>(results[0]);
  if (auto real = dyn_cast<FloatAttr>(result))
    return real.getValueAsDouble();
  auto whole = dyn_cast<IntegerAttr>(result);
  if (!whole)
    return std::nullopt;
  const APInt &bits = whole.getValue();
  return Size(bits.getBitWidth() == 1 ? bits[0] : bits.getSExtValue());
}

std::optional<Number> onnx::evaluate(Operation *op, ArrayRef<Number> operands) {
  if (isa<arith::SelectOp>(op) && realOf(operands[0]))
    return operands[realOf(operands[0]) != 0 ? 1 : 2];
  if (llvm::all_of(operands, realOf))
    return fold(op, operands);
  SmallVector<Size, 3> sizes;
  for (const Number &number : operands) {
    auto *real = std::get_if<double>(&number);
    if (real && !(std::abs(*real) <= kMaxExtent && *real == std::trunc(*real)))
      return std::nullopt;
    sizes.push_back(real ? Size(int64_t(*real)) : std::get<Size>(number));
  }
  return evaluateSizes(op, sizes);
}
