// Comparisons and selection. Two values stand in exactly one of four relations,
// and a comparison operator is the set of those for which it holds.

#include "Instructions/FloatFormats.h"
#include "Instructions/Instructions.h"

namespace convopt::emulator {
namespace {

constexpr uint32_t Less = 1, Equal = 2, Greater = 4, Unordered = 8;

template <typename T>
LANE_INLINE uint32_t compare(T a, T b, uint32_t relations) {
  uint32_t relation = a < b    ? Less
                      : a == b ? Equal
                      : a > b  ? Greater
                               : Unordered;
  return (relation & relations) != 0;
}

template <typename Format>
LANE_INLINE uint32_t compareHalves(uint32_t a, uint32_t b, uint32_t relations,
                                   uint32_t shift) {
  return compare(Format::decode(a >> shift), Format::decode(b >> shift),
                 relations);
}

/// Bit `2a + b` of the table is the result.
LANE_INLINE uint32_t combine(uint32_t a, uint32_t b, uint32_t table) {
  return table >> ((2 * a + b) & 3) & 1;
}

template <typename T>
LANE_INLINE T select(T a, T b, uint32_t condition) {
  return condition ? a : b;
}

uint32_t selectHalves(uint32_t truth, uint32_t low, uint32_t high) {
  return (low ? truth : 0) | (high ? truth << 16 : 0);
}

/// `classes` has a bit for each of <cmath>'s categories that passes.
template <typename T>
bool isInClass(T value, uint32_t classes) {
  return classes >> std::fpclassify(value) & 1;
}

uint32_t takeRelations(Decoder &decoder, Type type) {
  using Entry = std::pair<const char *, uint32_t>;
  static constexpr Entry Ordered[] = {{"eq", Equal},   {"ne", Less | Greater},
                                      {"lt", Less},    {"le", Less | Equal},
                                      {"gt", Greater}, {"ge", Greater | Equal}};
  static constexpr Entry ForUnsigned[] = {{"lo", Less},
                                          {"ls", Less | Equal},
                                          {"hi", Greater},
                                          {"hs", Greater | Equal}};
  static constexpr Entry ForFloats[] = {{"num", Less | Equal | Greater},
                                        {"nan", Unordered}};
  for (auto [name, relations] : Ordered) {
    if (decoder.take(name))
      return relations;
    if (type.isFloat() && decoder.take(std::string(name) + "u"))
      return relations | Unordered;
  }
  std::span<const Entry> others = ForUnsigned;
  if (type.isFloat())
    others = ForFloats;
  for (auto [name, relations] : others)
    if (type.kind != Type::Signed && decoder.take(name))
      return relations;
  decoder.refuseUnknown();
}

/// `half` says which half of a pair to compare.
Value emitComparison(Decoder &decoder, Type type, Value a, Value b,
                     uint32_t relations, unsigned half) {
  Value set = decoder.constant(relations);
  if (type.isHalf()) {
    Value shift = decoder.constant(16 * half);
    if (type.kind == Type::Float)
      return decoder.apply<compareHalves<Half>>(a, b, set, shift);
    decoder.requireArchitecture(90);
    return decoder.apply<compareHalves<BFloat>>(a, b, set, shift);
  }
  if (type == F32)
    return decoder.apply<compare<float>>(a, b, set);
  if (type == F64)
    return decoder.applyScalar<compare<double>>(a, b, set);
  return visitInteger(decoder, type, [&]<typename T>(T) {
    return decoder.apply<compare<T>>(a, b, set);
  });
}

/// What `set` writes for true: 1.0 to a float, and all ones to an integer.
uint32_t truthOf(Type type, bool isPerHalf) {
  if (!type.isFloat())
    return isPerHalf ? 0xffff : ~0u;
  return type == F32                 ? asBits(1)
         : type.kind == Type::BFloat ? BFloat::encode(1)
                                     : Half::encode(1);
}

} // namespace

void decodeCompare(Decoder &decoder) {
  bool isSet = decoder.opcode() == "set";
  Type resultType = isSet ? decoder.takeType() : Pred;
  Type type = decoder.takeType();
  uint32_t relations = takeRelations(decoder, type);
  Value a = decoder.source(1, type), b = decoder.source(2, type);
  if (decoder.take("ftz")) {
    a = flushSubnormals(decoder, type, a);
    b = flushSubnormals(decoder, type, b);
  }

  std::string_view logic = decoder.takeOneOf({"and", "or", "xor"});
  auto evaluate = [&](uint32_t wanted, unsigned half) {
    Value holds = emitComparison(decoder, type, a, b, wanted, half);
    if (logic.empty())
      return holds;
    uint32_t table = logic == "and" ? 0b1000 : logic == "or" ? 0b1110 : 0b0110;
    return decoder.apply<combine>(holds, decoder.source(3, Pred),
                                  decoder.constant(table));
  };
  Value first = evaluate(relations, 0);

  if (isSet) {
    decoder.require(resultType.bits == 16 || resultType.bits == 32);
    Value truth = decoder.constant(truthOf(resultType, type.isPair));
    return decoder.setResult(0, resultType,
                             type.isPair
                                 ? decoder.applyScalar<selectHalves>(
                                       truth, first, evaluate(relations, 1))
                                 : decoder.apply<select<uint32_t>>(
                                       truth, decoder.constant(0), first));
  }
  const syntax::Operand &result = decoder.operand(0);
  if (result.kind != syntax::Operand::Pair)
    return decoder.setResult(result, Pred, first);
  // The second predicate is for the upper halves, or else for the opposite.
  decoder.setResult(result.elements[1], Pred,
                    type.isPair ? evaluate(relations, 1)
                                : evaluate(~relations, 0));
  decoder.setResult(result.elements[0], Pred, first);
}

void decodeTest(Decoder &decoder) {
  // The ISA counts zeros as normal.
  constexpr uint32_t Normal = 1 << FP_NORMAL | 1 << FP_ZERO;
  constexpr uint32_t Finite = Normal | 1 << FP_SUBNORMAL;
  static constexpr std::pair<const char *, uint32_t> Tests[] = {
      {"normal", Normal},          {"subnormal", 1 << FP_SUBNORMAL},
      {"finite", Finite},          {"infinite", 1 << FP_INFINITE},
      {"notanumber", 1 << FP_NAN}, {"number", Finite | 1 << FP_INFINITE}};
  Type type = decoder.takeType();
  decoder.require(type == F32 || type == F64);
  for (auto [name, classes] : Tests) {
    if (!decoder.take(name))
      continue;
    Value a = decoder.source(1, type), set = decoder.constant(classes);
    return decoder.setResult(
        0, Pred,
        type == F32 ? decoder.applyScalar<isInClass<float>>(a, set)
                    : decoder.applyScalar<isInClass<double>>(a, set));
  }
  decoder.refuseUnknown();
}

void decodeSelect(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.require(type.bits >= 16 && !type.isHalf());
  Value a = decoder.source(1, type), b = decoder.source(2, type);
  Value condition = decoder.source(3, Pred);
  decoder.setResult(0, type,
                    a.isWide
                        ? decoder.apply<select<uint64_t>>(a, b, condition)
                        : decoder.apply<select<uint32_t>>(a, b, condition));
}

} // namespace convopt::emulator
