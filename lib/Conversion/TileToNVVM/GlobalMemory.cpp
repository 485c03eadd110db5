// Loads, stores and asynchronous copies. An element that does not exist costs a
// predicate, never a branch.

#include "Addresses.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace convopt;
using namespace convopt::tile;

/// The places that one instruction covers for a tile in `layout`.
static SmallVector<Coord> vectorOf(GlobalAccess access, Coord shape,
                                   const Layout &layout) {
  Dim dim = access.getView().closestDim();
  int width = std::min(vectorWidth(access, dim), layout.runLength(shape, dim));
  return llvm::map_to_vector(llvm::seq(width),
                             [&](int i) { return Coord::along(dim, i); });
}

namespace {
/// How PTX spells a vector of words, whose registers are operands `first` on.
struct Spelling {
  Spelling(Type word, int count, int first) {
    int bits = word.getIntOrFloatBitWidth();
    suffix = count > 1 ? llvm::formatv(".v{0}.b{1}", count, bits).str()
                       : llvm::formatv(".b{0}", bits).str();
    constraint =
        word.isF32() ? "f" : (bits < 32 ? "h" : (bits > 32 ? "l" : "r"));
    for (int i : llvm::seq(first, first + count))
      registers.push_back("$" + std::to_string(i));
    list =
        count > 1 ? "{" + llvm::join(registers, ", ") + "}" : registers.front();
  }

  std::string suffix, constraint, list;
  SmallVector<std::string, 4> registers;
};

/// How inline PTX takes a pointer, and names its memory.
struct Space {
  Space(Emitter &emitter, Value pointer) : operand(pointer) {
    if (cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() ==
        kSharedSpace) {
      operand =
          LLVM::PtrToIntOp::create(emitter, emitter.getI32Type(), pointer);
      name = "shared", constraint = "r";
    }
  }

  Value operand;
  std::string name = "global", constraint = "l";
};
} // namespace

/// The bits of a `word` that holds `load`'s fill throughout.
static uint64_t fillOf(LoadOp load, Type word) {
  if (!load.getFill())
    return 0;
  APInt bits = FloatAttr::get(load.getType().getElementType(),
                              load.getFillAttr().getValueAsDouble())
                   .getValue()
                   .bitcastToAPInt();
  return APInt::getSplat(word.getIntOrFloatBitWidth(), bits).getZExtValue();
}

SmallVector<Value> tile::loadOrFill(Emitter &emitter,
                                    ViewAddresses::Address address,
                                    std::pair<Type, int> words, uint64_t fill,
                                    bool invariant) {
  if (!address.exists)
    return emitter.loadWords(address.pointer, words, invariant);
  auto [word, count] = words;
  // PTX has no registers of one byte.
  Type held = bytesOf(word) == 1 ? emitter.getI16Type() : word;
  Spelling spelling(word, count, 0);
  std::string text, constraints;
  for (const std::string &name : spelling.registers) {
    text += llvm::formatv("mov.b{0} {1}, {2};\n\t",
                          held.getIntOrFloatBitWidth(), name, fill);
    constraints += "=" + spelling.constraint + ",";
  }
  Space space(emitter, address.pointer);
  text += llvm::formatv("@${0} ld.{1}{2}{3} {4}, [${5}];", count + 1,
                        space.name, invariant ? ".nc" : "", spelling.suffix,
                        spelling.list, count);
  SmallVector<Value> values = emitter.ptx(
      text, constraints + space.constraint + ",b",
      SmallVector<Type>(count, held), {space.operand, address.exists});
  if (held != word)
    values.front() = arith::TruncIOp::create(emitter, word, values.front());
  return values;
}

void tile::storeIfExists(Emitter &emitter, ViewAddresses::Address address,
                         SmallVector<Value> words) {
  if (!address.exists)
    return emitter.storeWords(words, address.pointer);
  Spelling spelling(words.front().getType(), words.size(), 2);
  if (bytesOf(words.front().getType()) == 1)
    words.front() =
        arith::ExtUIOp::create(emitter, emitter.getI16Type(), words.front());
  Space space(emitter, address.pointer);
  std::string constraints = space.constraint + ",b";
  for (size_t i = 0; i < words.size(); ++i)
    constraints += "," + spelling.constraint;
  words.insert(words.begin(), {space.operand, address.exists});
  emitter.ptx("@$1 st." + space.name + spelling.suffix + " [$0], " +
                  spelling.list + ";",
              constraints, {}, words);
}

/// Whether `load` is to be under way while a loop runs that does not need it.
static bool spansLoop(LoadOp load) {
  for (Operation *next = load; next; next = next->getNextNode()) {
    if (llvm::any_of(load->getUsers(),
                     [&](Operation *user) { return next->isAncestor(user); }))
      return false;
    if (isa<scf::ForOp>(next))
      return true;
  }
  return false;
}

LogicalResult tile::lower(Emitter &emitter, LoadOp op) {
  // LLVM would sink an invariant load to its use.
  bool isInvariant = !emitter.fresh.contains(op.getTensor()) && !spansLoop(op);
  Fragment &result = emitter.define(op);
  ViewAddresses addresses(emitter, Placement(op), shapeOf(op), result.layout());
  SmallVector<Coord> vector = vectorOf(op, shapeOf(op), result.layout());
  for (Coord place : instructionPlaces(result.places(), vector)) {
    if (addresses.canonical(place) != place)
      continue;
    auto words = emitter.wordsFor(result.type, vector.size());
    auto elements =
        emitter.unpack(loadOrFill(emitter, addresses.at(place), words,
                                  fillOf(op, words.first), isInvariant),
                       result.type);
    for (auto [step, element] : llvm::zip_equal(vector, elements))
      result[place + step] = element;
  }
  for (Coord place : result.places())
    result[place] = result[addresses.canonical(place)];
  return success();
}

LogicalResult tile::lower(Emitter &emitter, StoreOp op) {
  const Fragment &value = emitter.fragment(op.getValue());
  Coord shape = shapeOf(op.getValue());
  ViewAddresses addresses(emitter, Placement(op), shape, value.layout());
  SmallVector<Coord> vector = vectorOf(op, shape, value.layout());
  Value owner = emitter.isOwner(value.layout());
  for (Coord place : instructionPlaces(value.places(), vector)) {
    ViewAddresses::Address address = addresses.at(place);
    address.exists = emitter.both(address.exists, owner);
    auto elements = llvm::map_to_vector(
        vector, [&](Coord step) { return value[place + step]; });
    storeIfExists(emitter, address, emitter.pack(elements, value.type));
  }
  return success();
}

LogicalResult tile::lower(Emitter &emitter, CopyOp op) {
  if (!targetOf(op).architecture->hasAsyncCopy())
    return errorAt(op, "{0} has no asynchronous copies",
                   targetOf(op).architecture->name);
  SharedLayout shared = op.getBuffer().getType().getLayout();
  Layout layout = op.getLayout().within(shared.shape);
  SharedAccess access = shared.vectorAccess(layout, shared.shape,
                                            vectorWidth(op, shared.contiguous) *
                                                shared.elementBytes);

  OpBuilder::InsertionGuard guard(emitter);
  if (Value owner = emitter.isOwner(layout))
    emitter.setInsertionPointToStart(
        scf::IfOp::create(emitter, owner, /*withElseRegion=*/false)
            .thenBlock());
  ViewAddresses sources(emitter, Placement(op), shared.shape, layout);
  SharedAddresses destinations(emitter, op.getBuffer(),
                               emitter.intOf(op.getSlot()), layout);
  // Only whole 16-byte copies may pass L1 by.
  auto cache = access.bytes == 16 ? NVVM::LoadCacheModifierKind::CG
                                  : NVVM::LoadCacheModifierKind::CA;
  for (Coord place :
       instructionPlaces(layout.places(shared.shape), access.elements)) {
    auto [source, exists] = sources.at(place);
    // What the source's size falls short by is filled with zeros.
    Value size;
    if (exists)
      size = arith::SelectOp::create(emitter, exists, emitter.i32(access.bytes),
                                     emitter.i32(0));
    NVVM::CpAsyncOp::create(emitter, destinations.at(place), source,
                            access.bytes, cache, size);
  }
  return success();
}
