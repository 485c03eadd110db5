// An update of a halo in shared memory: a loop over parts of its rows, in which
// each thread reads its vectors, computes, and writes them back. It touches no
// padding, which so stays zero.

#include "Addresses.h"

using namespace convopt;
using namespace convopt::tile;

LogicalResult tile::lower(Emitter &emitter, UpdateOp op) {
  Block &body = *op.getBody();
  DenseSet<Value> varying(body.args_begin(), body.args_end());
  SmallVector<Operation *> repeated;
  for (Operation &inner : body.without_terminator()) {
    if (llvm::any_of(inner.getOperands(), [&](Value operand) {
          return varying.contains(operand);
        })) {
      varying.insert_range(inner.getResults());
      repeated.push_back(&inner);
    } else if (failed(lowerOp(emitter, &inner))) {
      return failure();
    }
  }

  Value part = body.getArgument(0);
  Coord shape = shapeOf(part);
  scf::ForOp loop = buildLoop(
      emitter, emitter.i32(0),
      emitter.i32(*op.getView().extent(Rows).ceilDiv(shape[Rows]).constant()),
      emitter.i32(1));
  OpBuilder::InsertionGuard guard(emitter);
  emitter.setInsertionPointToStart(loop.getBody());
  emitter.scalars.map(body.getArgument(1), loop.getInductionVar());

  Fragment &before = emitter.define(part);
  SharedLayout shared = op.getBuffer().getType().getLayout();
  SmallVector<Coord> vector =
      shared.vectorAccess(before.layout(), shape, kChunkBytes).elements;
  SharedAddresses places(emitter, op.getBuffer(), emitter.intOf(op.getSlot()),
                         before.layout());
  ViewAddresses image(emitter, Placement(op), shape, before.layout());
  SmallVector<std::pair<Coord, ViewAddresses::Address>> vectors;
  for (Coord place : instructionPlaces(before.places(), vector)) {
    ViewAddresses::Address address = {
        emitter.advance(places.at(place), {loop.getInductionVar()},
                        shared.offsetOf({shape[Rows], 0})),
        emitter.both(image.at(place).exists, emitter.isOwner(before.layout()))};
    vectors.emplace_back(place, address);
    SmallVector<Value> words = loadOrFill(
        emitter, address, emitter.wordsFor(before.type, vector.size()),
        /*fill=*/0, /*invariant=*/false);
    for (auto [step, element] :
         llvm::zip_equal(vector, emitter.unpack(words, before.type)))
      before[place + step] = element;
  }

  for (Operation *inner : repeated)
    if (failed(lowerOp(emitter, inner)))
      return failure();

  const Fragment &after = emitter.fragment(body.getTerminator()->getOperand(0));
  for (const auto &[place, address] : vectors)
    storeIfExists(emitter, address,
                  emitter.pack(llvm::map_to_vector(vector,
                                                   [&](Coord step) {
                                                     return after[place + step];
                                                   }),
                               after.type));
  scf::YieldOp::create(emitter);
  return success();
}
