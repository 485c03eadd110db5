// Instructions that pass registers between the lanes of a warp. The last
// operand of each is its member mask, which may differ from lane to lane.

#include "Instructions/Instructions.h"

#include <algorithm>

namespace convopt::emulator {
namespace {

/// What a lane gets from one that takes no part; the ISA leaves it undefined.
constexpr uint32_t Poison = ~0u;

enum class ShuffleMode { Up, Down, Butterfly, Index };

/// Operands: the value received, whether its lane was in range, the value
/// offered, the lane or distance, and the segment mask above the clamp.
void shuffle(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const Operand *operands = instruction.operands;
  const Row &offered = warp.row(operands[2]);
  auto mode = ShuffleMode(instruction.immediate);
  Row received, isInRange;
  for (int lane = 0; lane < int(WarpSize); ++lane) {
    int b = warp.row(operands[3])[lane] & 31;
    int c = warp.row(operands[4])[lane] & 0x1f1f, segment = c >> 8;
    int bound = (lane & segment) | (c & 31 & ~segment);
    int source = mode == ShuffleMode::Up     ? lane - b
                 : mode == ShuffleMode::Down ? lane + b
                 : mode == ShuffleMode::Butterfly
                     ? lane ^ b
                     : (lane & segment) | (b & ~segment);
    isInRange[lane] =
        mode == ShuffleMode::Up ? source >= bound : source <= bound;
    if (!isInRange[lane])
      source = lane;
    received[lane] = lanes & laneBit(source) ? offered[source] : Poison;
  }
  warp.row(operands[0]).assign(received, lanes);
  warp.row(operands[1]).assign(isInRange, lanes);
}

enum class VoteMode { All, Any, Uniform, Ballot };

void vote(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  LaneMask isTrue = warp.trueLanes(instruction.operands[1]);
  auto mode = VoteMode(instruction.immediate);
  for (unsigned lane : EachLane{lanes}) {
    LaneMask voters = warp.row(instruction.operands[2])[lane] & lanes;
    LaneMask ayes = voters & isTrue;
    warp.row(instruction.operands[0])[lane] =
        mode == VoteMode::Ballot ? ayes
        : mode == VoteMode::All  ? ayes == voters
        : mode == VoteMode::Any  ? ayes != 0
                                 : ayes == voters || ayes == 0;
  }
}

/// Operands: the leader's lane, and whether the thread is the leader.
void elect(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  for (unsigned lane : EachLane{lanes}) {
    unsigned leader =
        lowestLane(warp.row(instruction.operands[2])[lane] & lanes);
    warp.row(instruction.operands[0])[lane] = leader;
    warp.row(instruction.operands[1])[lane] = lane == leader;
  }
}

void activeMask(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  for (unsigned lane : EachLane{lanes})
    warp.row(instruction.operands[0])[lane] = lanes;
}

template <auto Combine>
void reduce(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  const Row values = warp.row(instruction.operands[1]);
  for (unsigned lane : EachLane{lanes}) {
    LaneMask members = warp.row(instruction.operands[2])[lane] & lanes;
    uint32_t result = values[lane];
    for (unsigned other : EachLane{members & ~laneBit(lane)})
      result = Combine(result, values[other]);
    warp.row(instruction.operands[0])[lane] = result;
  }
}

template <typename T>
Handler takeReduction(Decoder &decoder) {
  using Unsigned = uint32_t;
  static constexpr std::pair<const char *, Handler> Reductions[] = {
      {"add", reduce<[](Unsigned a, Unsigned b) { return a + b; }>},
      {"min", reduce<[](T a, T b) { return std::min(a, b); }>},
      {"max", reduce<[](T a, T b) { return std::max(a, b); }>},
      {"and", reduce<[](T a, T b) { return a & b; }>},
      {"or", reduce<[](T a, T b) { return a | b; }>},
      {"xor", reduce<[](T a, T b) { return a ^ b; }>}};
  for (auto [name, handler] : Reductions)
    if (decoder.take(name))
      return handler;
  decoder.refuseUnknown();
}

/// Takes one of `modes`, and returns its place among them.
unsigned takeMode(Decoder &decoder,
                  std::initializer_list<std::string_view> modes) {
  std::string_view mode = decoder.takeOneOf(modes);
  decoder.require(!mode.empty());
  return std::ranges::find(modes, mode) - modes.begin();
}

/// Emits an instruction whose inputs are the statement's sources.
std::vector<Value> emitAmongMembers(Decoder &decoder, Handler handler,
                                    unsigned resultCount,
                                    std::initializer_list<Type> sourceTypes,
                                    unsigned mode = 0) {
  decoder.require(decoder.take("sync"));
  std::vector<Value> inputs, results = decoder.temporaries(resultCount);
  for (Type type : sourceTypes)
    inputs.push_back(decoder.source(inputs.size() + 1, type));
  Instruction &instruction = decoder.emit(handler, results, inputs).instruction;
  instruction.flow = Flow::Members;
  instruction.immediate = mode;
  return results;
}

} // namespace

void decodeShuffle(Decoder &decoder) {
  decoder.require(decoder.takeType() == B32);
  std::vector<Value> results =
      emitAmongMembers(decoder, shuffle, 2, {B32, B32, B32, B32},
                       takeMode(decoder, {"up", "down", "bfly", "idx"}));
  const syntax::Operand &result = decoder.operand(0);
  if (result.kind != syntax::Operand::Pair)
    return decoder.setResult(result, B32, results[0]);
  decoder.setResult(result.elements[0], B32, results[0]);
  decoder.setResult(result.elements[1], Pred, results[1]);
}

void decodeVote(Decoder &decoder) {
  unsigned mode = takeMode(decoder, {"all", "any", "uni", "ballot"});
  Type type = decoder.takeType();
  decoder.require(type == (VoteMode(mode) == VoteMode::Ballot ? B32 : Pred));
  decoder.setResult(0, type,
                    emitAmongMembers(decoder, vote, 1, {Pred, B32}, mode)[0]);
}

void decodeElect(Decoder &decoder) {
  decoder.requireArchitecture(90);
  const syntax::Operand &result = decoder.operand(0);
  if (result.kind != syntax::Operand::Pair)
    decoder.refuse("needs a result of the form d|p");
  std::vector<Value> results = emitAmongMembers(decoder, elect, 2, {B32});
  decoder.setResult(result.elements[0], B32, results[0]);
  decoder.setResult(result.elements[1], Pred, results[1]);
}

void decodeActiveMask(Decoder &decoder) {
  decoder.require(decoder.takeType() == B32);
  decoder.setResult(0, B32, decoder.emitValue(activeMask, false, {}));
}

void decodeWarpReduce(Decoder &decoder) {
  decoder.requireArchitecture(80);
  Type type = decoder.takeType();
  decoder.require(type.isInteger() && type.bits == 32);
  Handler handler = type.kind == Type::Signed
                        ? takeReduction<int32_t>(decoder)
                        : takeReduction<uint32_t>(decoder);
  decoder.setResult(0, type,
                    emitAmongMembers(decoder, handler, 1, {type, B32})[0]);
}

} // namespace convopt::emulator
