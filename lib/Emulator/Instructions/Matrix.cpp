// ldmatrix, stmatrix and mma.sync.
//
// They spread a matrix over a warp in tiles of 8 rows by 4 registers: lane
// `4 * row + column` holds that row's register `column`, which is two 16-bit
// elements or one TF32 element. For D (16 x 8) = A (16 x K) * B (K x 8) + C:
//
//   A   register r is the tile of rows 8 * (r % 2), and the (r / 2)th along K
//   B   register r is the rth tile along K, with B's columns as its rows
//   C   registers 0 and 1 are the even and odd columns of rows 0 to 7, and
//       registers 2 and 3 those of rows 8 to 15

#include "Instructions/FloatFormats.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Fault.h"

#include <cstring>

namespace convopt::emulator {
namespace {

constexpr unsigned TileRows = 8, TileRowBytes = 16;

/// Lane `8 * i + j` gives the address of row `j` of matrix `i`.
LANE_INLINE void locateRows(Warp &warp, const Request &request,
                            Locations &locations) {
  locate(warp, request, locations);
  for (unsigned lane : EachLane{request.lanes & ~locations.sharedLanes})
    faultLane(Status::IllegalAddress, lane,
              "the matrix's address is not in shared memory");
}

LANE_INLINE void transpose(const uint16_t *from, uint16_t *to) {
  for (unsigned row = 0; row < TileRows; ++row)
    for (unsigned column = 0; column < TileRows; ++column)
      to[row * TileRows + column] = from[column * TileRows + row];
}

/// Operands: `Count` results, then the address.
template <unsigned Count, bool Transposes>
LANE_INLINE void loadMatrices(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  requireWholeWarp(lanes);
  const Request request{instruction, instruction.operands[Count],
                        firstLanes(Count * TileRows), TileRowBytes,
                        Direction::Load};
  Locations locations;
  locateRows(warp, request, locations);

  // The warp reads as one, so none of its lanes can race with this read.
  SharedMemory &shared = warp.block.shared;
  shared.synchronizeWarp(warp.index);
  shared.checkRead(sharedPart(warp, request, locations));
  shared.synchronizeWarp(warp.index);

  for (unsigned matrix = 0; matrix < Count; ++matrix) {
    uint16_t elements[TileRows * TileRows], transposed[TileRows * TileRows];
    for (unsigned row = 0; row < TileRows; ++row)
      std::memcpy(elements + row * TileRows,
                  hostPointer(locations.pointers[matrix * TileRows + row]),
                  TileRowBytes);
    if (Transposes)
      transpose(elements, transposed);
    std::memcpy(&warp.row(instruction.operands[matrix]),
                Transposes ? transposed : elements, sizeof(Row));
  }
}

/// Operands: the address, then a register for each matrix.
template <bool Transposes>
void storeMatrices(Warp &warp, const Instruction &instruction, LaneMask lanes) {
  requireWholeWarp(lanes);
  const unsigned count = instruction.operandCount - 1;
  const Request request{instruction, instruction.operands[0],
                        firstLanes(count * TileRows), TileRowBytes,
                        Direction::Store};
  Locations locations;
  locateRows(warp, request, locations);

  uint16_t rows[4][TileRows * TileRows], elements[TileRows * TileRows];
  for (unsigned matrix = 0; matrix < count; ++matrix) {
    std::memcpy(Transposes ? elements : rows[matrix],
                &warp.row(instruction.operands[1 + matrix]), sizeof(Row));
    if (Transposes)
      transpose(elements, rows[matrix]);
  }
  SharedMemory &shared = warp.block.shared;
  shared.synchronizeWarp(warp.index);
  shared.write(sharedPart(warp, request, locations), rows);
  shared.synchronizeWarp(warp.index);
}

template <typename Format>
struct PairedElements {
  static constexpr unsigned PerRegister = 2;
  LANE_INLINE static float decode(uint32_t bits, unsigned index) {
    return Format::decode(bits >> 16 * index);
  }
};

/// The tensor cores ignore a TF32 operand's low bits, and do not round them.
struct Tf32Elements {
  static constexpr unsigned PerRegister = 1;
  LANE_INLINE static float decode(uint32_t bits, unsigned) {
    return asFloat(bits & Tf32Bits);
  }
};

/// A float in each lane. Compilers do not find the shuffles below in a loop.
using Floats = float __attribute__((vector_size(sizeof(Row))));

template <typename Elements>
struct DecodedTile {
  Floats elements[Elements::PerRegister];

  LANE_INLINE explicit DecodedTile(const Row &row) {
    for (unsigned index = 0; index < Elements::PerRegister; ++index) {
      Lanes<float> values;
      for (unsigned lane = 0; lane < WarpSize; ++lane)
        values[lane] = Elements::decode(row[lane], index);
      std::memcpy(&elements[index], &values, sizeof(Floats));
    }
  }
};

/// Adds the products for the steps of K that lie in one column of the tiles. A
/// lane takes A from its own row, and B from the rows that match its two
/// columns of C.
template <unsigned Column, typename Elements, size_t... Lane>
LANE_INLINE void
accumulate(Floats (&sums)[4], const DecodedTile<Elements> (&a)[2],
           const DecodedTile<Elements> &b, std::index_sequence<Lane...>) {
  for (unsigned index = 0; index < Elements::PerRegister; ++index) {
    const Floats &right = b.elements[index];
    Floats even =
        __builtin_shufflevector(right, right, (Lane % 4 * 8 + Column)...);
    Floats odd =
        __builtin_shufflevector(right, right, (Lane % 4 * 8 + 4 + Column)...);
    for (unsigned half = 0; half < 2; ++half) {
      const Floats &left = a[half].elements[index];
      Floats factor =
          __builtin_shufflevector(left, left, (Lane / 4 * 4 + Column)...);
      sums[2 * half] += factor * even;
      sums[2 * half + 1] += factor * odd;
    }
  }
}

/// Operands: D, A, B and C. `Tiles` is the number of tiles along K. Products
/// are exact, and are added to C in the order of K, rounding each sum to
/// nearest.
template <typename Elements, unsigned Tiles>
LANE_INLINE void multiplyMatrices(Warp &warp, const Instruction &instruction,
                                  LaneMask lanes) {
  requireWholeWarp(lanes);
  const Operand *d = instruction.operands, *a = d + 4, *b = a + 2 * Tiles,
                *c = b + Tiles;
  Floats sums[4];
  for (unsigned index = 0; index < 4; ++index)
    std::memcpy(&sums[index], &warp.row(c[index]), sizeof(Row));

  for (unsigned tile = 0; tile < Tiles; ++tile) {
    using Tile = DecodedTile<Elements>;
    const Tile left[] = {Tile(warp.row(a[2 * tile])),
                         Tile(warp.row(a[2 * tile + 1]))};
    const Tile right(warp.row(b[tile]));
    constexpr auto EveryLane = std::make_index_sequence<WarpSize>();
    accumulate<0>(sums, left, right, EveryLane);
    accumulate<1>(sums, left, right, EveryLane);
    accumulate<2>(sums, left, right, EveryLane);
    accumulate<3>(sums, left, right, EveryLane);
  }
  for (unsigned index = 0; index < 4; ++index)
    std::memcpy(&warp.row(d[index]), &sums[index], sizeof(Row));
}

template <unsigned Count>
Handler loadHandler(bool transposes) {
  return transposes ? vectorized<loadMatrices<Count, true>>()
                    : vectorized<loadMatrices<Count, false>>();
}

template <typename Elements>
Handler multiplyHandler(unsigned tiles) {
  return tiles == 1 ? vectorized<multiplyMatrices<Elements, 1>>()
                    : vectorized<multiplyMatrices<Elements, 2>>();
}

void setResults(Decoder &decoder, const std::vector<Value> &values) {
  auto results = decoder.elements(0, values.size());
  for (size_t index = 0; index < values.size(); ++index)
    decoder.setResult(results[index], B32, values[index]);
}

/// The modifiers of ldmatrix and stmatrix.
struct TransferForm {
  Space space;
  unsigned count = 0;
  bool transposes;

  explicit TransferForm(Decoder &decoder)
      : space(decoder.takeSpace()), transposes(decoder.take("trans")) {
    std::string_view number = decoder.takeOneOf({"x1", "x2", "x4"});
    decoder.require(decoder.take("sync") && decoder.take("aligned") &&
                    decoder.take("m8n8") && decoder.take("b16") &&
                    !number.empty() &&
                    (space == Space::Shared || space == Space::Generic));
    count = number[1] - '0';
  }

  void describe(Draft &draft, Decoder::Address address) const {
    draft.instruction.flow = Flow::Aligned;
    draft.instruction.space = space;
    draft.instruction.immediate = address.displacement;
  }
};

} // namespace

void decodeStoreMatrix(Decoder &decoder) {
  decoder.requireArchitecture(90);
  const TransferForm form(decoder);
  Decoder::Address address = decoder.address(0, form.space, TileRowBytes);
  std::vector<Value> inputs = {address.base};
  for (const syntax::Operand &element : decoder.elements(1, form.count))
    inputs.push_back(decoder.source(element, B32));
  form.describe(
      decoder.emit(form.transposes ? storeMatrices<true> : storeMatrices<false>,
                   {}, inputs),
      address);
}

void decodeLoadMatrix(Decoder &decoder) {
  decoder.requireArchitecture(75);
  const TransferForm form(decoder);
  Decoder::Address address = decoder.address(1, form.space, TileRowBytes);
  std::vector<Value> values = decoder.temporaries(form.count);
  Handler handler = form.count == 1   ? loadHandler<1>(form.transposes)
                    : form.count == 2 ? loadHandler<2>(form.transposes)
                                      : loadHandler<4>(form.transposes);
  form.describe(decoder.emit(handler, values, {address.base}), address);
  setResults(decoder, values);
}

void decodeMatrixMultiply(Decoder &decoder) {
  unsigned depth = decoder.take("m16n8k16")  ? 16
                   : decoder.take("m16n8k8") ? 8
                   : decoder.take("m16n8k4") ? 4
                                             : 0;
  decoder.require(decoder.take("sync") && decoder.take("aligned") &&
                  decoder.takeOneOf({"row", "col"}) == "row" &&
                  decoder.take("col") && decoder.takeType() == F32);
  Type type = decoder.takeType();
  bool isTf32 = type.kind == Type::Tf32;
  unsigned tiles = depth / (isTf32 ? 4 : 8);
  decoder.require(decoder.takeType() == type && decoder.takeType() == F32 &&
                  (isTf32 || (type.isFloat() && type.bits == 16)) &&
                  (tiles == 1 || tiles == 2));
  decoder.requireArchitecture(type.kind == Type::Float && tiles == 1 ? 75 : 80);

  std::vector<Value> inputs;
  for (const syntax::Operand &element : decoder.elements(1, 2 * tiles))
    inputs.push_back(decoder.source(element, B32));
  for (const syntax::Operand &element : decoder.elements(2, tiles))
    inputs.push_back(decoder.source(element, B32));
  for (const syntax::Operand &element : decoder.elements(3, 4))
    inputs.push_back(decoder.source(element, F32));

  Handler handler = isTf32 ? multiplyHandler<Tf32Elements>(tiles)
                    : type.kind == Type::BFloat
                        ? multiplyHandler<PairedElements<BFloat>>(tiles)
                        : multiplyHandler<PairedElements<Half>>(tiles);
  std::vector<Value> sums = decoder.temporaries(4);
  Draft &draft = decoder.emit(handler, sums, inputs);
  draft.instruction.flow = Flow::Aligned;
  draft.origin.multiplyAdds = 16 * 8 * depth;
  setResults(decoder, sums);
}

} // namespace convopt::emulator
