// Floating-point arithmetic. The `.approx` instructions give the host's result,
// which is within their error bounds but not the GPU's bit for bit.

#include "Instructions/FloatFormats.h"
#include "Instructions/Instructions.h"

namespace convopt::emulator {
namespace {

template <typename T>
LANE_INLINE T add(T a, T b) {
  return a + b;
}

template <typename T>
LANE_INLINE T subtract(T a, T b) {
  return a - b;
}

template <typename T>
LANE_INLINE T multiply(T a, T b) {
  return a * b;
}

template <typename T>
LANE_INLINE T divide(T a, T b) {
  return a / b;
}

template <typename T>
LANE_INLINE T fusedMultiplyAdd(T a, T b, T c) {
  return std::fma(a, b, c);
}

template <typename T>
LANE_INLINE T squareRoot(T a) {
  return std::sqrt(a);
}

template <typename T>
LANE_INLINE T reciprocal(T a) {
  return 1 / a;
}

template <typename T>
T reciprocalSquareRoot(T a) {
  return T(1 / std::sqrt(double{a}));
}

/// It multiplies by the reciprocal, which is flushed to zero beyond 2^126.
LANE_INLINE float divideApproximately(float a, float b) {
  return std::abs(b) > 0x1p126f ? a * std::copysign(0.0f, b) : a / b;
}

/// -0 is below +0. A NaN loses to a number unless `KeepsNaN`.
template <typename T, bool IsMaximum, bool KeepsNaN>
LANE_INLINE T extreme(T a, T b) {
  T either =
      fromSlot<T>(IsMaximum ? toSlot(a) & toSlot(b) : toSlot(a) | toSlot(b));
  T number = a == b ? either : (a > b) == IsMaximum ? a : b;
  if (KeepsNaN)
    return std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN()
                                  : number;
  return std::isnan(a) ? b : std::isnan(b) ? a : number;
}

float powerOfTwo(float a) { return std::exp2(a); }
float logarithm(float a) { return std::log2(a); }
float sine(float a) { return std::sin(a); }
float cosine(float a) { return std::cos(a); }
float hyperbolicTangent(float a) { return std::tanh(a); }
float rectify(float a) { return a <= 0 ? 0 : a; }

/// The product is exact in a double. What the sum loses is recovered, and only
/// its sign kept, so that the result is rounded once.
float multiplyAddForHalves(float a, float b, float c) {
  double product = double{a} * b, sum = product + c;
  double fromAddend = sum - product;
  double lost = (product - (sum - fromAddend)) + (c - fromAddend);
  if (std::isfinite(sum) && lost != 0 && sum == float(sum))
    sum = std::nextafter(sum, std::copysign(HUGE_VAL, lost));
  return roundToOdd(sum);
}

template <typename T>
LANE_INLINE T mergeBits(T kept, T taken, T mask) {
  return (kept & ~mask) | (taken & mask);
}

template <typename T>
LANE_INLINE T flipBits(T bits, T mask) {
  return bits ^ mask;
}

/// Applies `Function` to both halves. For a single half, the upper result is
/// junk in bits that nothing reads. A float has more than twice a half's
/// precision, so rounding twice does no harm.
template <typename Format, auto Function, typename... Pairs>
LANE_INLINE uint32_t onHalves(Pairs... pairs) {
  return Format::encode(Function(Format::decode(pairs)...)) |
         Format::encode(Function(Format::decode(pairs >> 16)...)) << 16;
}

template <typename>
using Pair = uint32_t;

template <typename Format, auto Function, typename... Values>
Value applyToHalves(Decoder &decoder, Values... inputs) {
  return decoder.apply<onHalves<Format, Function, Pair<Values>...>>(inputs...);
}

using Inputs = std::vector<Value>;

template <typename T>
Value decodeSignOperation(Decoder &decoder, Type type, const Inputs &in) {
  Value signs = decoder.constant(type.isHalf() ? HalfSign << 16 | HalfSign
                                               : uint64_t{1} << (type.bits - 1),
                                 in[0].isWide);
  if (decoder.opcode() == "neg")
    return decoder.apply<flipBits<T>>(in[0], signs);
  if (decoder.opcode() == "abs")
    return decoder.apply<mergeBits<T>>(in[0], decoder.constant(0, in[0].isWide),
                                       signs);
  return decoder.apply<mergeBits<T>>(in[1], in[0], signs);
}

template <typename T>
Value decodeExtreme(Decoder &decoder, const Inputs &in) {
  bool keepsNaN = sizeof(T) == 4 && decoder.take("NaN");
  if (keepsNaN)
    decoder.requireArchitecture(80);
  if (in.size() == 3)
    decoder.requireArchitecture(100);
  Value result = in[0];
  for (Value next : std::span(in).subspan(1)) {
    if (decoder.opcode() == "max")
      result = keepsNaN ? decoder.apply<extreme<T, true, true>>(result, next)
                        : decoder.apply<extreme<T, true, false>>(result, next);
    else
      result = keepsNaN ? decoder.apply<extreme<T, false, true>>(result, next)
                        : decoder.apply<extreme<T, false, false>>(result, next);
  }
  return result;
}

Value decodeTranscendental(Decoder &decoder, Value a) {
  std::string_view opcode = decoder.opcode();
  decoder.require(decoder.take("approx"));
  if (opcode == "ex2")
    return decoder.applyScalar<powerOfTwo>(a);
  if (opcode == "lg2")
    return decoder.applyScalar<logarithm>(a);
  if (opcode == "sin")
    return decoder.applyScalar<sine>(a);
  if (opcode == "cos")
    return decoder.applyScalar<cosine>(a);
  decoder.require(opcode == "tanh");
  return decoder.applyScalar<hyperbolicTangent>(a);
}

template <typename T>
Value decodeNative(Decoder &decoder, const Inputs &in) {
  constexpr bool IsSingle = sizeof(T) == 4;
  std::string_view opcode = decoder.opcode();
  if (opcode == "min" || opcode == "max")
    return decodeExtreme<T>(decoder, in);

  std::optional<int> stated = takeRounding(decoder);
  int rounding = stated.value_or(FE_TONEAREST);
  if (opcode == "add")
    return applyRounded<add<T>>(decoder, rounding, in[0], in[1]);
  if (opcode == "sub")
    return applyRounded<subtract<T>>(decoder, rounding, in[0], in[1]);
  if (opcode == "mul")
    return applyRounded<multiply<T>>(decoder, rounding, in[0], in[1]);
  if (opcode == "fma" || opcode == "mad") {
    decoder.require(stated.has_value());
    return applyRounded<fusedMultiplyAdd<T>>(decoder, rounding, in[0], in[1],
                                             in[2]);
  }
  if (opcode == "div") {
    if (IsSingle && !stated && decoder.take("approx"))
      return decoder.apply<divideApproximately>(in[0], in[1]);
    decoder.require(stated || (IsSingle && decoder.take("full")));
    return applyRounded<divide<T>>(decoder, rounding, in[0], in[1]);
  }
  if (opcode == "rcp" || opcode == "sqrt") {
    decoder.require(stated || decoder.take("approx"));
    return opcode == "rcp"
               ? applyRounded<reciprocal<T>>(decoder, rounding, in[0])
               : applyRounded<squareRoot<T>>(decoder, rounding, in[0]);
  }
  if (opcode == "rsqrt") {
    decoder.require(!stated && decoder.take("approx"));
    return decoder.applyScalar<reciprocalSquareRoot<T>>(in[0]);
  }
  decoder.require(IsSingle && !stated);
  return decodeTranscendental(decoder, in[0]);
}

template <typename Format>
Value decodeHalfExtreme(Decoder &decoder, Value a, Value b) {
  decoder.requireArchitecture(80);
  bool keepsNaN = decoder.take("NaN");
  if (decoder.opcode() == "max")
    return keepsNaN ? applyToHalves<Format, extreme<float, true, true>>(decoder,
                                                                        a, b)
                    : applyToHalves<Format, extreme<float, true, false>>(
                          decoder, a, b);
  return keepsNaN
             ? applyToHalves<Format, extreme<float, false, true>>(decoder, a, b)
             : applyToHalves<Format, extreme<float, false, false>>(decoder, a,
                                                                   b);
}

template <typename Format>
Value decodeHalves(Decoder &decoder, const Inputs &in) {
  std::string_view opcode = decoder.opcode();
  if (opcode == "min" || opcode == "max")
    return decodeHalfExtreme<Format>(decoder, in[0], in[1]);
  if (opcode == "fma") {
    decoder.require(decoder.take("rn"));
    Value sum = decoder.applyScalar<
        onHalves<Format, multiplyAddForHalves, uint32_t, uint32_t, uint32_t>>(
        in[0], in[1], in[2]);
    if (!decoder.take("relu"))
      return sum;
    decoder.requireArchitecture(80);
    return decoder.applyScalar<onHalves<Format, rectify, uint32_t>>(sum);
  }

  if (std::is_same_v<Format, BFloat>)
    decoder.requireArchitecture(90);
  if (opcode == "ex2" && decoder.take("approx"))
    return decoder.applyScalar<onHalves<Format, powerOfTwo, uint32_t>>(in[0]);
  if (opcode == "tanh" && decoder.take("approx"))
    return decoder.applyScalar<onHalves<Format, hyperbolicTangent, uint32_t>>(
        in[0]);
  decoder.take("rn");
  if (opcode == "add")
    return applyToHalves<Format, add<float>>(decoder, in[0], in[1]);
  if (opcode == "sub")
    return applyToHalves<Format, subtract<float>>(decoder, in[0], in[1]);
  decoder.require(opcode == "mul");
  return applyToHalves<Format, multiply<float>>(decoder, in[0], in[1]);
}

unsigned inputCount(Decoder &decoder, Type type) {
  std::string_view opcode = decoder.opcode();
  if (opcode == "fma" || opcode == "mad")
    return 3;
  if (opcode == "min" || opcode == "max")
    return type == F32 && decoder.operandCount() == 4 ? 3 : 2;
  bool isBinary = opcode == "add" || opcode == "sub" || opcode == "mul" ||
                  opcode == "div" || opcode == "copysign";
  return isBinary ? 2 : 1;
}

Value decodeOperation(Decoder &decoder, Type type, const Inputs &in) {
  std::string_view opcode = decoder.opcode();
  if (opcode == "neg" || opcode == "abs" || opcode == "copysign")
    return type == F64 ? decodeSignOperation<uint64_t>(decoder, type, in)
                       : decodeSignOperation<uint32_t>(decoder, type, in);
  if (type.isHalf())
    return type.kind == Type::BFloat ? decodeHalves<BFloat>(decoder, in)
                                     : decodeHalves<Half>(decoder, in);
  return type == F64 ? decodeNative<double>(decoder, in)
                     : decodeNative<float>(decoder, in);
}

/// In `add`, `sub` and `fma` on f32, a second type may follow. It is that of
/// all sources but the last.
Inputs takeHalfSources(Decoder &decoder, Type type) {
  std::string_view opcode = decoder.opcode();
  if (type != F32 || (opcode != "add" && opcode != "sub" && opcode != "fma"))
    return {};
  std::string_view format = decoder.takeOneOf({"f16", "bf16"});
  if (format.empty())
    return {};
  decoder.requireArchitecture(100);
  Inputs inputs;
  for (unsigned index = 1; index < inputCount(decoder, type); ++index)
    inputs.push_back(format == "f16"
                         ? decoder.apply<Half::decode>(
                               decoder.source(index, {Type::Float, 16}))
                         : decoder.apply<BFloat::decode>(
                               decoder.source(index, {Type::BFloat, 16})));
  return inputs;
}

} // namespace

void decodeFloatArithmetic(Decoder &decoder, Type type) {
  if (type.kind == Type::BFloat)
    decoder.requireArchitecture(80);
  Inputs inputs = takeHalfSources(decoder, type);
  bool flushes = inputs.empty() && decoder.take("ftz");
  for (unsigned index = inputs.size() + 1; index <= inputCount(decoder, type);
       ++index) {
    Value input = decoder.source(index, type);
    inputs.push_back(flushes ? flushSubnormals(decoder, type, input) : input);
  }

  Value result = decodeOperation(decoder, type, inputs);
  if (type.kind == Type::Float && type != F64 && decoder.take("sat"))
    result = type == F32
                 ? decoder.apply<saturateFloat<float>>(result)
                 : applyToHalves<Half, saturateFloat<float>>(decoder, result);
  decoder.setResult(0, type,
                    flushes ? flushSubnormals(decoder, type, result) : result);
}

} // namespace convopt::emulator
