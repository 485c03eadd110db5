// Moves each wait for a wgmma down to the first op that needs the sum, so that
// all that lies between overlaps the product. The releases of the product's
// slots go with it. If only the next step's product needs the sum, the wait
// falls a step behind, since wgmmas that add to one sum need none between them:
//
//   for k:                    for k:
//     async_dot(k)              async_dot(k)
//     dot_wait 0        =>      dot_wait 1; release(k - 1), if there was one
//     release(k)              dot_wait 0; release(last), if there was one
//
// That is no schedule for the pipeliner, which would peel the first step. A
// wait that has nothing to wait for is harmless, so the loop needs no prologue.

#include "convopt/Dialect/Tile/Passes.h"

using namespace convopt;
using namespace convopt::tile;

Operation *tile::firstUserIn(Block &block, Value value) {
  Operation *first = &block.back();
  for (Operation *user : value.getUsers())
    if (Operation *here = block.findAncestorOpInBlock(*user);
        here->isBeforeInBlock(first))
      first = here;
  return first;
}

static SmallVector<ReleaseOp> releasesAfter(DotWaitOp wait) {
  SmallVector<ReleaseOp> releases;
  for (Operation *op = wait->getNextNode(); isa<ReleaseOp>(op);
       op = op->getNextNode())
    releases.push_back(cast<ReleaseOp>(op));
  return releases;
}

static void delayWithinStep(AsyncDotOp product, ArrayRef<AsyncDotOp> products) {
  auto wait = cast<DotWaitOp>(product.getWait());
  Operation *user = firstUserIn(*wait->getBlock(), wait);
  // Products end in order, and ptxas must see their waits in that order too.
  for (AsyncDotOp later : products)
    if (Operation *next = later.getWait();
        wait->isBeforeInBlock(next) && next->isBeforeInBlock(user))
      user = next;
  SmallVector<ReleaseOp> releases = releasesAfter(wait);
  wait->moveBefore(user);
  for (ReleaseOp release : releases)
    release->moveBefore(user);
  wait.setPending(llvm::count_if(products, [&](AsyncDotOp later) {
    return product->isBeforeInBlock(later) && later->isBeforeInBlock(wait);
  }));
}

/// Whether `product` can stay in flight while the next step starts. An operand
/// in registers would be overwritten by then.
static bool onlyAccumulates(scf::ForOp loop, AsyncDotOp product) {
  auto sum = dyn_cast<BlockArgument>(product.getC());
  OpOperand *next = sum ? loop.getTiedLoopYieldedValue(sum) : nullptr;
  return isa<SharedType>(product.getA().getType()) && next && sum.hasOneUse() &&
         next->get().hasOneUse() &&
         next->get().getDefiningOp() == product.getWait();
}

static void delayByOneStep(scf::ForOp loop, AsyncDotOp product) {
  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  auto wait = cast<DotWaitOp>(product.getWait());
  SmallVector<ReleaseOp> releases = releasesAfter(wait);
  auto releaseBefore = [&](Value step) {
    Value exists = arith::CmpIOp::create(builder, arith::CmpIPredicate::sgt,
                                         step, loop.getLowerBound());
    for (ReleaseOp release : releases)
      ReleaseOp::create(builder, release.getRing(), exists);
  };
  wait.setPending(1);
  builder.setInsertionPointAfter(wait);
  releaseBefore(loop.getInductionVar());

  builder.setInsertionPointAfter(loop);
  Value sum = loop.getTiedLoopResult(cast<BlockArgument>(product.getC()));
  auto last = DotWaitOp::create(builder, sum.getType(), sum, 0);
  sum.replaceAllUsesExcept(last, last);
  releaseBefore(loop.getUpperBound());
  for (ReleaseOp release : releases)
    release.erase();
}

void tile::delayDotWaits(Block &block) {
  auto products = llvm::to_vector(block.getOps<AsyncDotOp>());
  for (AsyncDotOp product : llvm::reverse(products))
    delayWithinStep(product, products);
}

bool tile::delayDotWaits(scf::ForOp loop, bool acrossSteps) {
  delayDotWaits(*loop.getBody());
  auto products = llvm::to_vector(loop.getOps<AsyncDotOp>());
  if (!acrossSteps || products.size() != 1 ||
      !onlyAccumulates(loop, products.front()))
    return false;
  delayByOneStep(loop, products.front());
  return true;
}
