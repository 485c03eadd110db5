// Reads and writes of shared buffers, and the barriers between them.

#include "Addresses.h"

#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, AllocOp op) {
  Int copy = emitter.multiply(
      {emitter.copyNumber()},
      int64_t(llvm::alignTo(op.getType().getBytes(), kBufferAlignment)));
  emitter.scalars.map(
      op.getResult(),
      emitter.advance(emitter.shared(*op.getOffset()), copy, 1));
  return success();
}

static SmallVector<Value> loadMatrices(Emitter &emitter, Value pointer,
                                       int count, bool transposed) {
  Type word = emitter.getI32Type();
  Type type = count == 1
                  ? word
                  : LLVM::LLVMStructType::getLiteral(
                        emitter.getContext(), SmallVector<Type>(count, word));
  Value loaded = NVVM::LdMatrixOp::create(
      emitter, type, pointer, count,
      transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      emitter.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
      NVVM::LdStMatrixEltType::B16);
  if (count == 1)
    return {loaded};
  return llvm::map_to_vector(
      llvm::seq<int64_t>(count), [&](int64_t index) -> Value {
        return LLVM::ExtractValueOp::create(emitter, loaded, index);
      });
}

static void storeMatrices(Emitter &emitter, Value pointer, ValueRange words,
                          bool transposed) {
  auto integers = llvm::map_to_vector(words, [&](Value word) {
    return emitter.createOrFold<LLVM::BitcastOp>(emitter.getI32Type(), word);
  });
  NVVM::StMatrixOp::create(emitter, pointer, integers,
                           transposed ? NVVM::MMALayout::col
                                      : NVVM::MMALayout::row,
                           emitter.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                           NVVM::LdStMatrixEltType::B16);
}

static void read(Emitter &emitter, Fragment &result, const SharedAccess &access,
                 function_ref<Value(Coord)> pointerAt) {
  std::pair<Type, int> words =
      emitter.wordsFor(result.type, access.elements.size());
  // A broadcast reads the same address for many places.
  DenseMap<Value, SmallVector<Value>> known;
  for (Coord place : instructionPlaces(result.places(), access.elements)) {
    Value pointer = pointerAt(place);
    SmallVector<Value> &values = known[pointer];
    if (values.empty())
      values = access.kind == SharedAccess::Kind::Vector
                   ? emitter.loadWords(pointer, words, /*invariant=*/false)
                   : loadMatrices(emitter, pointer, words.second,
                                  access.kind ==
                                      SharedAccess::Kind::TransposedMatrix);
    for (auto [step, element] :
         llvm::zip_equal(access.elements, emitter.unpack(values, result.type)))
      result[place + step] = element;
  }
}

/// How `op` would read its tile if the buffer held each row as often as the
/// result does.
static SharedAccess accessOf(ReadOp op) {
  SharedLayout shared = op.getLayout();
  int times = op.getTimes().value_or(1), bytes = configOf(op)[Key::VectorBytes];
  if (times > 1 && shared.contiguous == Rows)
    return shared.vectorAccess(layoutOf(op), shapeOf(op), shared.elementBytes);
  // ldmatrix would bring a row twice, and hide that the two are the same.
  if (times > 8)
    return shared.vectorAccess(layoutOf(op), shapeOf(op), bytes);
  return shared.readAccess(layoutOf(op), shapeOf(op), bytes);
}

LogicalResult tile::lower(Emitter &emitter, ReadOp op) {
  Fragment &result = emitter.define(op);
  SharedAccess access = accessOf(op);
  int times = op.getTimes().value_or(1);
  auto inBuffer = [&](Coord place) {
    return op.getTransposed() ? Coord{place[Cols], place[Rows]}
                              : Coord{place[Rows] / times, place[Cols]};
  };
  for (Coord &basis :
       llvm::concat<Coord>(access.addresses.lanes, access.addresses.warps))
    basis = inBuffer(basis);
  SharedAddresses addresses(emitter, op.getBuffer(),
                            emitter.intOf(op.getSlot()), access.addresses);
  read(emitter, result, access, [&](Coord place) {
    return addresses.at(inBuffer(toCoord(op.getOrigin()) + place));
  });
  return success();
}

namespace {
/// Under a stride of 2, rows 4 to 7 of each of ldmatrix's matrices lie on the
/// banks of rows 0 to 3, however the lines are padded. So those rows read the
/// two chunks of their slice in the other order, and change them back in
/// registers.
class CrossedRead {
public:
  static bool helps(const View &view, const SharedAccess &access, int bytes) {
    int chunk = kChunkBytes / bytes;
    const Axis &terms = view.dims[Cols].back();
    return access.kind == SharedAccess::Kind::Matrix &&
           access.addresses.lanes[4] == Coord{0, chunk} &&
           terms.extent.isMultipleOf(2 * chunk) &&
           view.offsetAt(Rows, 4) * bytes % kLineBytes == 0;
  }

  explicit CrossedRead(Emitter &emitter) : emitter(emitter) {}

  /// Lane 16 c + 8 i + j gives the address of row j in chunk c.
  Value cross(Value pointer) {
    Value other = select(hasBit(16), emitter.i32(-1), emitter.i32(1));
    return emitter.advance(pointer, {select(hasBit(4), other, emitter.i32(0))},
                           kChunkBytes);
  }
  /// Lanes 4 j to 4 j + 3 receive row j.
  void restore(Fragment &result) {
    int chunk = kChunkBytes / bytesOf(result.type);
    Value isCrossed = hasBit(16);
    for (Coord place : result.places()) {
      if (place[Cols] & chunk)
        continue;
      Value &low = result[place].word,
            &high = result[place + Coord{0, chunk}].word;
      std::tie(low, high) =
          std::pair(select(isCrossed, high, low), select(isCrossed, low, high));
    }
  }

private:
  Value hasBit(int bit) {
    return emitter.isEqual(arith::AndIOp::create(emitter,
                                                 emitter.threadNumber(),
                                                 emitter.i32(bit)),
                           bit);
  }
  Value select(Value condition, Value yes, Value no) {
    return arith::SelectOp::create(emitter, condition, yes, no);
  }

  Emitter &emitter;
};
} // namespace

LogicalResult tile::lower(Emitter &emitter, GatherOp op) {
  if (op.getBuffer().getType().getContiguous() == Rows)
    return gatherFromPlanes(emitter, op);
  Fragment &result = emitter.define(op);
  SharedLayout shared = op.getBuffer().getType().getLayout();
  int run = op.getView().vectorWidth(Cols, 16 / shared.elementBytes) *
            shared.elementBytes;
  int bytes = std::min(run, configOf(op)[Key::VectorBytes]);
  SharedAccess access =
      run == 16 ? shared.readAccess(result.layout(), shapeOf(op), bytes)
                : shared.vectorAccess(result.layout(), shapeOf(op), bytes);
  ViewAddresses addresses(emitter, Placement(op),
                          {shapeOf(op)[Rows], int(op.getWidth())},
                          access.addresses);

  std::optional<CrossedRead> crossed;
  if (CrossedRead::helps(op.getView(), access, shared.elementBytes))
    crossed.emplace(emitter);

  std::map<Coord, Value> pointers;
  read(emitter, result, access, [&](Coord place) {
    place = addresses.canonical(place + Coord{0, int(op.getFirst())});
    Value &pointer = pointers[place];
    if (pointer)
      return pointer;
    auto [inside, exists] = addresses.at(place);
    if (crossed)
      inside = crossed->cross(inside);
    if (!exists)
      return pointer = inside;
    Value zeros =
        emitter.advance(slotOf(emitter, op),
                        {{}, shared.offsetOf({shared.shape[Rows] - 1, 0})}, 1);
    return pointer = LLVM::SelectOp::create(emitter, exists, inside, zeros);
  });
  if (crossed)
    crossed->restore(result);
  return success();
}

void tile::write(Emitter &emitter, Value tile, TypedValue<SharedType> buffer,
                 Int slot, int vectorBytes) {
  const Fragment &value = emitter.fragment(tile);
  SharedAccess access =
      writeAccess(buffer.getDefiningOp(), buffer.getType().getLayout(),
                  value.layout(), vectorBytes);
  bool isRounded = llvm::any_of(buffer.getUsers(), llvm::IsaPred<AsyncDotOp>) &&
                   infoOf(*operandsOf(value.type)).isRounded;
  emitter.onlyIf(emitter.isOwner(value.layout()), [&] {
    SharedAddresses addresses(emitter, buffer, slot, access.addresses);
    for (Coord place : instructionPlaces(value.places(), access.elements)) {
      auto elements = llvm::map_to_vector(
          access.elements, [&](Coord step) { return value[place + step]; });
      if (isRounded)
        for (Element &element : elements)
          element = {LLVM::BitcastOp::create(emitter, value.type,
                                             roundForWgmma(emitter, element))};
      SmallVector<Value> words = emitter.pack(elements, value.type);
      if (access.kind == SharedAccess::Kind::Vector)
        emitter.storeWords(words, addresses.at(place));
      else
        storeMatrices(emitter, addresses.at(place), words,
                      access.kind == SharedAccess::Kind::TransposedMatrix);
    }
  });
}

LogicalResult tile::lower(Emitter &emitter, WriteOp op) {
  write(emitter, op.getValue(), op.getBuffer(), emitter.intOf(op.getSlot()),
        configOf(op)[Key::VectorBytes]);
  return success();
}

LogicalResult tile::lower(Emitter &emitter, BarrierOp) {
  emitter.barrier();
  return success();
}
