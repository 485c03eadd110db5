// wgmma: D (64 x N) = A (64 x K) * B (K x N) + D, where K is 32 bytes.
//
// Warp `w` of the warpgroup holds rows 16 * w to 16 * w + 15. Its accumulators
// are those of mma.sync for N / 8 tiles side by side, and A in registers is
// mma.sync's too (see Matrix.cpp).

#include "Instructions/FloatFormats.h"
#include "Instructions/Instructions.h"
#include "Machine/Block.h"
#include "Machine/Fault.h"

#include <cstring>

namespace convopt::emulator {
namespace {

constexpr unsigned Height = 64, MaxWidth = 256, TileRows = 8;
/// An operand has this many chunks for every 8 of its rows or columns.
constexpr unsigned ChunksPerTile = 16;

/// A product's immediate.
struct ProductForm {
  uint16_t width;
  bool isAInRegisters, transposesA, transposesB, negates;
  uint8_t padding[2] = {};
};

/// Says where an operand lies in shared memory. A *K-major* operand has K along
/// its chunks, and a transposed one has M or N.
struct MatrixDescriptor {
  uint32_t start, leadingOffset, strideOffset;
  /// In bytes; one chunk if there is no swizzle.
  unsigned span;

  explicit MatrixDescriptor(uint64_t bits)
      : start((bits & 0x3fff) * ChunkBytes),
        leadingOffset((bits >> 16 & 0x3fff) * ChunkBytes),
        strideOffset((bits >> 32 & 0x3fff) * ChunkBytes),
        span(bits >> 62 ? 256 >> (bits >> 62) : ChunkBytes) {
    if (bits >> 49 & 7)
      faultLane(Status::NotSupported, 0,
                "the emulator does not know a descriptor's base offset");
  }

  /// Lists the chunks of `tiles` tiles. Within a tile, chunk `8 * half + row`
  /// holds half of K for one row; if transposed, chunk `k` holds all 8 rows.
  LANE_INLINE void findChunks(unsigned tiles, bool isTransposed,
                              uint32_t *chunks) const {
    const bool isSwizzled = span != ChunkBytes;
    const unsigned tilesPerSpan = span / ChunkBytes;
    const uint32_t halfOffset = !isSwizzled    ? leadingOffset
                                : isTransposed ? strideOffset
                                               : ChunkBytes;
    for (unsigned tile = 0; tile < tiles; ++tile) {
      uint32_t first = start + (isSwizzled && isTransposed
                                    ? tile / tilesPerSpan * leadingOffset +
                                          tile % tilesPerSpan * ChunkBytes
                                    : tile * strideOffset);
      for (unsigned chunk = 0; chunk < ChunksPerTile; ++chunk)
        *chunks++ = swizzled(first + chunk / TileRows * halfOffset +
                                 chunk % TileRows * span,
                             span);
    }
  }
};

using Words4 = uint32_t __attribute__((vector_size(16)));
using Words8 = uint32_t __attribute__((vector_size(32)));
using Floats8 = float __attribute__((vector_size(32)));
/// Half of a row's lanes: four rows of D by four columns.
using Floats16 = float __attribute__((vector_size(64)));

template <typename Vector>
LANE_INLINE void loadVector(Vector &vector, const void *bytes) {
  std::memcpy(&vector, bytes, sizeof(vector));
}

struct Tf32 {
  LANE_INLINE static float decode(uint32_t bits) {
    return asFloat(bits & Tf32Bits);
  }
};

/// Eight rows of A or columns of B, as floats. For each step of K, it has the
/// even ones and then the odd ones, which is how a quad of lanes holds D.
template <typename Format>
struct Tile {
  static constexpr unsigned PerWord = std::is_same_v<Format, Tf32> ? 1 : 2;
  static constexpr unsigned Depth = 8 * PerWord;

  Floats8 steps[Depth];

  LANE_INLINE void setStep(unsigned k, const Words8 &bits) {
    float values[TileRows];
    for (unsigned index = 0; index < TileRows; ++index)
      values[index] = Format::decode(bits[index]);
    loadVector(steps[k], values);
  }

  /// Takes one half of K from a chunk for each row.
  LANE_INLINE void setHalf(unsigned half, const Words4 (&rows)[TileRows]) {
    Words8 pairs[4];
    for (unsigned pair = 0; pair < 4; ++pair)
      pairs[pair] = __builtin_shufflevector(rows[2 * pair], rows[2 * pair + 1],
                                            0, 1, 2, 3, 4, 5, 6, 7);
    Words8 low[2], high[2];
    for (unsigned index = 0; index < 2; ++index) {
      const Words8 &a = pairs[2 * index], &b = pairs[2 * index + 1];
      low[index] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
      high[index] = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    const Words8 words[] = {
        __builtin_shufflevector(low[0], low[1], 0, 1, 8, 9, 4, 5, 12, 13),
        __builtin_shufflevector(low[0], low[1], 2, 3, 10, 11, 6, 7, 14, 15),
        __builtin_shufflevector(high[0], high[1], 0, 1, 8, 9, 4, 5, 12, 13),
        __builtin_shufflevector(high[0], high[1], 2, 3, 10, 11, 6, 7, 14, 15)};
    for (unsigned word = 0; word < 4; ++word)
      for (unsigned part = 0; part < PerWord; ++part)
        setStep((4 * half + word) * PerWord + part, words[word] >> 16 * part);
  }

  LANE_INLINE void read(const uint8_t *shared, const uint32_t *chunks,
                        bool isTransposed) {
    for (unsigned half = 0; half < 2; ++half) {
      Words4 rows[TileRows];
      for (unsigned row = 0; row < TileRows; ++row)
        loadVector(rows[row], shared + chunks[half * TileRows + row]);
      if (PerWord == 1 || !isTransposed) {
        setHalf(half, rows);
        continue;
      }
      for (unsigned k = 0; k < TileRows; ++k)
        setStep(half * TileRows + k,
                __builtin_shufflevector(rows[k], rows[k] >> 16, 0, 1, 2, 3, 4,
                                        5, 6, 7));
    }
  }
};

/// Adds to one half of the lanes of a warp's accumulators. Products are exact,
/// and are added in the order of K, as for mma.sync.
template <unsigned LaneHalf, typename Format, size_t... Lane>
LANE_INLINE void accumulate(Warp &warp, const Operand *accumulators,
                            const Tile<Format> *a,
                            std::span<const Tile<Format>> b, bool keepsSums,
                            bool negates, std::index_sequence<Lane...>) {
  constexpr unsigned Depth = Tile<Format>::Depth;
  Floats16 left[Depth][2];
  for (unsigned k = 0; k < Depth; ++k) {
    for (unsigned half = 0; half < 2; ++half) {
      const Floats8 rows = negates ? -a[half].steps[k] : a[half].steps[k];
      left[k][half] = __builtin_shufflevector(
          rows, rows, (Lane / 4 % 2 * 4 + Lane / 8 + 2 * LaneHalf)...);
    }
  }
  for (const Tile<Format> &tile : b) {
    uint32_t *places[4];
    Floats16 sums[4] = {};
    for (unsigned index = 0; index < 4; ++index) {
      places[index] = &warp.row(*accumulators++)[LaneHalf * WarpSize / 2];
      if (keepsSums)
        loadVector(sums[index], places[index]);
    }
    for (unsigned k = 0; k < Depth; ++k) {
      const Floats8 &columns = tile.steps[k];
      Floats16 even = __builtin_shufflevector(columns, columns, (Lane % 4)...);
      Floats16 odd =
          __builtin_shufflevector(columns, columns, (Lane % 4 + 4)...);
      for (unsigned half = 0; half < 2; ++half) {
        sums[2 * half] += left[k][half] * even;
        sums[2 * half + 1] += left[k][half] * odd;
      }
    }
    for (unsigned index = 0; index < 4; ++index)
      std::memcpy(places[index], &sums[index], sizeof(Floats16));
  }
}

/// The value of an operand that all 128 threads must agree on.
template <typename T>
LANE_INLINE T uniformValue(const Warpgroup &warpgroup, Operand operand) {
  const T value = warpgroup.warp(0).row<T>(operand)[0];
  T differences = 0;
  for (unsigned index = 0; index < Warpgroup::Size; ++index)
    for (T other : warpgroup.warp(index).row<T>(operand).values)
      differences |= other ^ value;
  if (differences)
    faultLane(Status::LaunchFailed, 0,
              "divergent warpgroup: its threads differ in a descriptor or in "
              "scale-d");
  return value;
}

/// Issues the product in each warp, and checks what it reads against what all
/// four know.
void issue(Warpgroup &warpgroup, const Instruction &instruction,
           std::span<const uint32_t> chunks) {
  AsyncOperation operation;
  for (ProductQueue &queue : warpgroup.queues)
    operation = queue.groups.issue(AsyncOperation::Product, instruction.line);
  Clock known = warpgroup.warp(0).clock();
  for (unsigned index = 1; index < Warpgroup::Size; ++index)
    known.meet(warpgroup.warp(index).clock());
  warpgroup.warp(0).block.shared.readAsync({chunks, operation, known, 0});
}

/// Operands: D, D again, A's registers or descriptor, B's descriptor, scale-d.
template <typename Format>
LANE_INLINE void multiply(Warp &last, const Instruction &instruction,
                          LaneMask lanes) {
  requireWholeWarp(lanes);
  Warpgroup &warpgroup = last.block.warpgroups[last.index / Warpgroup::Size];
  if (!warpgroup.assemble(last))
    return;
  const auto form = std::bit_cast<ProductForm>(instruction.immediate);
  const Operand *a = instruction.operands + form.width,
                *end = instruction.operands + instruction.operandCount;
  const unsigned tilesOfB = form.width / TileRows,
                 tilesOfA = form.isAInRegisters ? 0 : Height / TileRows;

  uint32_t chunks[(MaxWidth + Height) / TileRows * ChunksPerTile];
  MatrixDescriptor(uniformValue<uint64_t>(warpgroup, end[-2]))
      .findChunks(tilesOfB, form.transposesB, chunks);
  if (!form.isAInRegisters)
    MatrixDescriptor(uniformValue<uint64_t>(warpgroup, *a))
        .findChunks(tilesOfA, form.transposesA,
                    chunks + tilesOfB * ChunksPerTile);
  issue(warpgroup, instruction,
        {chunks, size_t{tilesOfA + tilesOfB} * ChunksPerTile});

  Tile<Format> tiles[(MaxWidth + Height) / TileRows];
  for (unsigned tile = 0; tile < tilesOfA + tilesOfB; ++tile)
    tiles[tile].read(last.block.shared.data(), chunks + tile * ChunksPerTile,
                     tile < tilesOfB ? form.transposesB : form.transposesA);

  const bool keepsSums = uniformValue<uint32_t>(warpgroup, end[-1]);
  for (unsigned index = 0; index < Warpgroup::Size; ++index) {
    Warp &warp = warpgroup.warp(index);
    Tile<Format> *left = tiles + tilesOfB + 2 * index;
    for (unsigned part = 0; form.isAInRegisters && part < 4; ++part) {
      Words4 rows[TileRows];
      loadVector(rows, &warp.row(a[part]));
      left[part % 2].setHalf(part / 2, rows);
    }
    constexpr auto HalfOfLanes = std::make_index_sequence<WarpSize / 2>();
    accumulate<0, Format>(warp, instruction.operands, left, {tiles, tilesOfB},
                          keepsSums, form.negates, HalfOfLanes);
    accumulate<1, Format>(warp, instruction.operands, left, {tiles, tilesOfB},
                          keepsSums, form.negates, HalfOfLanes);
  }
}

void fence(Warp &warp, const Instruction &, LaneMask) {
  warp.products().fence();
}

void commit(Warp &warp, const Instruction &, LaneMask) {
  warp.products().groups.commit();
}

void wait(Warp &warp, const Instruction &instruction, LaneMask) {
  warp.products().groups.wait(instruction.immediate, warp.clock());
}

unsigned takeWidth(Decoder &decoder, unsigned depth) {
  for (unsigned width = TileRows; width <= MaxWidth; width += TileRows)
    if (decoder.take(concat("m64n", width, "k", depth)))
      return width;
  decoder.refuseUnknown();
}

/// Returns whether a literal that must be `off` or `on` is the latter.
bool takeSwitch(Decoder &decoder, unsigned index, int64_t off, int64_t on) {
  auto value = int64_t(decoder.literal(index));
  if (value != off && value != on)
    decoder.refuse(
        concat("needs ", off, " or ", on, " as operand ", index + 1));
  return value == on;
}

void decodeProduct(Decoder &decoder) {
  decoder.require(decoder.takeType() == F32);
  const Type type = decoder.takeType();
  const bool isTf32 = type.kind == Type::Tf32;
  decoder.require(decoder.takeType() == type &&
                  (isTf32 || (type.isFloat() && type.bits == 16)));
  const unsigned depth = isTf32 ? 8 : 16;

  ProductForm form{};
  form.width = takeWidth(decoder, depth);
  form.isAInRegisters = decoder.operand(1).kind == syntax::Operand::Vector;
  form.negates = takeSwitch(decoder, 4, 1, -1) != takeSwitch(decoder, 5, 1, -1);
  if (!isTf32) {
    form.transposesA = !form.isAInRegisters && takeSwitch(decoder, 6, 0, 1);
    form.transposesB = takeSwitch(decoder, form.isAInRegisters ? 6 : 7, 0, 1);
  }

  std::vector<Value> sums;
  for (const syntax::Operand &element : decoder.elements(0, form.width / 2)) {
    Value sum = decoder.source(element, F32);
    if (sum.kind != Value::Register || std::ranges::count(sums, sum) != 0)
      decoder.refuse("needs distinct registers as its accumulators");
    sums.push_back(sum);
  }
  std::vector<Value> inputs = sums;
  if (form.isAInRegisters)
    for (const syntax::Operand &element : decoder.elements(1, 4))
      inputs.push_back(decoder.source(element, B32));
  else
    inputs.push_back(decoder.source(1, B64));
  inputs.push_back(decoder.source(2, B64));
  inputs.push_back(decoder.source(3, Pred));

  Draft &draft =
      decoder.emit(isTf32                      ? vectorized<multiply<Tf32>>()
                   : type.kind == Type::BFloat ? vectorized<multiply<BFloat>>()
                                               : vectorized<multiply<Half>>(),
                   sums, inputs);
  draft.use = RegisterUse::Product;
  draft.instruction.flow = Flow::Aligned;
  draft.instruction.immediate = std::bit_cast<int64_t>(form);
  draft.origin.multiplyAdds = Height / Warpgroup::Size * form.width * depth;
}

} // namespace

void decodeWarpgroupMatrix(Decoder &decoder) {
  decoder.requireTarget("sm_90a");
  decoder.require(decoder.take("sync") && decoder.take("aligned"));
  decoder.useAsyncLedger();
  decoder.useWarpgroups();
  if (decoder.take("mma_async"))
    return decodeProduct(decoder);
  std::string_view action =
      decoder.takeOneOf({"fence", "commit_group", "wait_group"});
  decoder.require(!action.empty());
  decoder.countedAs.append(".").append(action);
  Handler handler = action == "fence"          ? fence
                    : action == "commit_group" ? commit
                                               : wait;
  Instruction &instruction = decoder.emit(handler, {}, {}).instruction;
  instruction.flow = Flow::Aligned;
  if (action == "wait_group")
    instruction.immediate = decoder.literal(0);
}

} // namespace convopt::emulator
