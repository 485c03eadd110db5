// Reads and writes of shared buffers, and the synchronisation around them.

#include "Addresses.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, AllocOp op) {
  Value base = LLVM::AddressOfOp::create(
      emitter, LLVM::LLVMPointerType::get(op.getContext(), kSharedSpace),
      kSharedSymbol);
  emitter.scalars.map(op.getResult(),
                      emitter.advance(base, {{}, *op.getOffset()}, 1));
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

LogicalResult tile::lower(Emitter &emitter, ReadOp op) {
  Fragment &result = emitter.define(op);
  SharedAccess access = op.getBuffer().getType().getLayout().readAccess(
      result.layout(), shapeOf(op), configOf(op)[Key::VectorBytes]);
  SharedAddresses addresses(emitter, op.getBuffer(), op.getSlot(),
                            access.addresses);
  std::pair<Type, int> words =
      emitter.wordsFor(result.type, access.elements.size());
  for (Coord place : instructionPlaces(result.places(), access.elements)) {
    Value pointer = addresses.at(toCoord(op.getOrigin()) + place);
    SmallVector<Value> values =
        access.kind == SharedAccess::Kind::Vector
            ? emitter.loadWords(pointer, words, /*invariant=*/false)
            : loadMatrices(emitter, pointer, words.second,
                           access.kind == SharedAccess::Kind::TransposedMatrix);
    for (auto [step, element] :
         llvm::zip_equal(access.elements, emitter.unpack(values, result.type)))
      result[place + step] = element;
  }
  return success();
}

LogicalResult tile::lower(Emitter &emitter, WriteOp op) {
  const Fragment &value = emitter.fragment(op.getValue());
  SharedAccess access = op.getBuffer().getType().getLayout().vectorAccess(
      value.layout(), shapeOf(op.getValue()), configOf(op)[Key::VectorBytes]);

  OpBuilder::InsertionGuard guard(emitter);
  if (Value owner = emitter.isOwner(value.layout()))
    emitter.setInsertionPointToStart(
        scf::IfOp::create(emitter, owner, /*withElseRegion=*/false)
            .thenBlock());
  SharedAddresses addresses(emitter, op.getBuffer(), op.getSlot(),
                            value.layout());
  for (Coord place : instructionPlaces(value.places(), access.elements)) {
    auto elements = llvm::map_to_vector(
        access.elements, [&](Coord step) { return value[place + step]; });
    emitter.storeWords(emitter.pack(elements, value.type), addresses.at(place));
  }
  return success();
}

LogicalResult tile::lower(Emitter &emitter, CommitOp) {
  NVVM::CpAsyncCommitGroupOp::create(emitter);
  return success();
}

LogicalResult tile::lower(Emitter &emitter, WaitOp op) {
  if (std::optional<uint32_t> pending = op.getPending())
    NVVM::CpAsyncWaitGroupOp::create(emitter, *pending);
  NVVM::Barrier0Op::create(emitter);
  return success();
}

LogicalResult tile::lower(Emitter &emitter, BarrierOp) {
  NVVM::Barrier0Op::create(emitter);
  return success();
}
