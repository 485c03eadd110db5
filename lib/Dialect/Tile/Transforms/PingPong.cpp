// Ping-pong consumers: two warpgroups take a persistent block's tiles in turn,
// so that each one's epilogue runs during the other's products.
//
//   for item:                for item:
//     for k:                   if the item is this warpgroup's:
//       await; dot     =>        for k: await; dot; release
//       release                  pass the turn
//     epilogue                   epilogue
//                              else:
//                                skip the item's fillings
//                                wait for the turn
//
// The producer fills the rings as if there were one consumer. Each item's turn
// is passed once and waited for once, however many items there are. It says
// that all of the item's fillings have been awaited, which a `tile.skip` needs.

#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace convopt;
using namespace convopt::tile;

/// Replaces `await` by a skip: for all steps at once, if it is in a loop.
static void skipInstead(AwaitOp await) {
  ImplicitLocOpBuilder builder(await.getLoc(), await);
  auto number = [&](int value) {
    return buildSize(builder, await.getLoc(), value);
  };
  auto loop = dyn_cast<scf::ForOp>(await->getParentOp());
  Value count;
  if (loop && isOneInteger(loop.getStep())) {
    builder.setInsertionPoint(loop);
    Value steps = builder.createOrFold<arith::SubIOp>(loop.getUpperBound(),
                                                      loop.getLowerBound());
    count = builder.createOrFold<arith::MaxSIOp>(steps, number(0));
  }
  SkipOp::create(builder, await.getRing(), count ? count : number(1));
  await.erase();
}

void tile::alternateItems(RoleOp consumers) {
  consumers.setApart(true);
  scf::ForOp items = *consumers.getOps<scf::ForOp>().begin();
  Location loc = items.getLoc();
  IRRewriter builder(items);
  Value zero = buildSize(builder, loc, 0), one = buildSize(builder, loc, 1),
        first = WarpgroupOp::create(builder, loc, builder.getI32Type());
  // The loop carries how many items are left before this warpgroup's next.
  items = cast<scf::ForOp>(*items.replaceWithAdditionalYields(
      builder, first, /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &inner, Location, ArrayRef<BlockArgument> left) {
        return SmallVector<Value>{
            arith::XOrIOp::create(inner, loc, left.front(), one)};
      }));
  Block &body = *items.getBody();
  Operation *next = body.getTerminator()->getPrevNode();

  builder.setInsertionPoint(next);
  auto isOwn = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq,
                                     body.getArguments().back(), zero);
  auto branch = scf::IfOp::create(builder, loc, isOwn, /*withElseRegion=*/true);
  Block &own = *branch.thenBlock(), &other = *branch.elseBlock();
  own.getOperations().splice(own.begin(), body.getOperations(), body.begin(),
                             isOwn->getIterator());

  IRMapping mapping;
  visitUsedValuesDefinedAbove(
      branch.getThenRegion(), branch.getThenRegion(),
      [&](OpOperand *use) { mapping.map(use->get(), use->get()); });
  builder.setInsertionPointToStart(&other);
  copySkeleton(builder, own, mapping, llvm::IsaPred<AwaitOp>);
  TurnOp::create(builder, loc, /*pass=*/false);
  other.walk(skipInstead);

  builder.setInsertionPointToStart(&own);
  own.walk([&](AwaitOp await) {
    builder.setInsertionPointAfter(own.findAncestorOpInBlock(*await));
  });
  TurnOp::create(builder, loc, /*pass=*/true);
}
