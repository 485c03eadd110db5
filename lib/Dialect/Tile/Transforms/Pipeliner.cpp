#include "convopt/Dialect/Tile/Pipeliner.h"

#include "convopt/Support/Remarks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

#include <map>

using namespace convopt;
using namespace convopt::tile;

namespace {
class Expander {
public:
  Expander(scf::ForOp loop, const LoopSchedule &schedule);
  Error check();
  PipelinedLoop expand();

private:
  int leadOf(Value value) { return leads.lookup(value.getDefiningOp()); }
  int leadOfUser(OpOperand &use) {
    return leads.lookup(loop.getBody()->findAncestorOpInBlock(*use.getOwner()));
  }
  SmallVector<OpOperand *> usesIn(Operation *op);
  bool dependsOnStepAlone(Value value);
  Value lateSourceOf(Value value);
  Error checkUse(OpOperand &use, const DenseSet<Operation *> &earlier);

  Value stepsAfter(Value step, int count);
  Value atStep(Value value, IRMapping &mapping);
  void predicate(Operation *op, Value step);
  Operation *peel(Operation *op, IRMapping &mapping);

  scf::IfOp guard();
  void buildPrologue();
  SmallVector<Value> shiftStages();
  void carryAcrossStages();
  void buildEpilogue(ArrayRef<Value> steps, ArrayRef<Value> lateSources);

  scf::ForOp loop;
  const LoopSchedule &schedule;
  IRRewriter builder;
  Location loc;
  /// Ops that are absent have a lead of zero.
  DenseMap<Operation *, int> leads;
  int mostLead = 0;
  bool lags = false;
  /// For each step that the prologue begins, its values.
  std::map<int, IRMapping> firstSteps;
  SmallVector<PipelinedLoop::Peeled> prologue;
};
} // namespace

Expander::Expander(scf::ForOp loop, const LoopSchedule &schedule)
    : loop(loop), schedule(schedule), builder(loop), loc(loop.getLoc()) {
  for (const Stage &stage : schedule.stages) {
    mostLead = std::max(mostLead, stage.lead);
    lags |= stage.lead < 0;
    for (Operation *op : stage.ops)
      leads[op] = stage.lead;
  }
}

/// Where `op`, or an op within it, uses a value of the loop's body.
SmallVector<OpOperand *> Expander::usesIn(Operation *op) {
  SmallVector<OpOperand *> uses;
  op->walk([&](Operation *inner) {
    for (OpOperand &use : inner->getOpOperands())
      if (use.get().getParentBlock() == loop.getBody())
        uses.push_back(&use);
  });
  return uses;
}

bool Expander::dependsOnStepAlone(Value value) {
  if (value == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(value))
    return true;
  Operation *op = value.getDefiningOp();
  return op && !leads.contains(op) && isPure(op) && op->getNumRegions() == 0 &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return dependsOnStepAlone(operand);
         });
}

/// If the loop carries `value` from a stage that is behind, what that yields.
/// The other ops then take it straight from there, in the same iteration.
Value Expander::lateSourceOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  OpOperand *source =
      argument ? loop.getTiedLoopYieldedValue(argument) : nullptr;
  return source && leadOf(source->get()) < 0 ? source->get() : Value();
}

/// `earlier` are the ops that precede the user in the pipelined body.
Error Expander::checkUse(OpOperand &use, const DenseSet<Operation *> &earlier) {
  Value value = use.get(), late = lateSourceOf(value);
  int lead = leadOfUser(use), distance = leadOf(value) - lead;
  if (lead != 0 && dependsOnStepAlone(value))
    return Error::success();
  if (distance < 0 && use.getOwner() != loop.getBody()->getTerminator())
    return makeError(
        "{0} depends on what an earlier step or a later stage computes",
        isa<GlobalAccess>(use.getOwner()) ? "an address" : "an operand");
  if (distance > 1)
    return makeError(
        "a value would be carried for {0} steps, and the limit is one",
        distance);
  if (distance == 1 && !late && isa<BlockArgument>(value))
    return makeError("a stage that is behind reads what the other ops carry "
                     "from step to step");
  Operation *source = (late ? late : value).getDefiningOp();
  if (source && distance == 0 && !earlier.contains(source))
    return makeError("an op would run before its operand is computed");
  return Error::success();
}

Error Expander::check() {
  if (!loop.getStep().getType().isInteger(32))
    return makeError("its step is not an i32");
  if (lags && loop.getConstantStep() != APInt(32, 1))
    return makeError("a stage that is behind needs a step of 1");
  if (lags && llvm::any_of(schedule.stages,
                           [](const Stage &stage) { return stage.lead != -1; }))
    return makeError("if one stage is behind, all must be, by just one step");

  auto order = llvm::to_vector(llvm::make_pointer_range(*loop.getBody()));
  for (auto [op, before] : schedule.moves) {
    llvm::erase(order, op);
    order.insert(llvm::find(order, before), op);
  }
  DenseSet<Operation *> earlier;
  for (Operation *op : order) {
    for (OpOperand *use : usesIn(op))
      if (Error error = checkUse(*use, earlier))
        return error;
    earlier.insert(op);
  }
  return Error::success();
}

Value Expander::stepsAfter(Value step, int count) {
  Value distance = builder.createOrFold<arith::MulIOp>(
      loc, buildSize(builder, loc, std::abs(count)), loop.getStep());
  return count < 0 ? builder.createOrFold<arith::SubIOp>(loc, step, distance)
                   : builder.createOrFold<arith::AddIOp>(loc, step, distance);
}

/// Computes `value` anew for the step that `mapping` gives the loop's variable.
Value Expander::atStep(Value value, IRMapping &mapping) {
  if (!mapping.contains(value) && !loop.isDefinedOutsideOfLoop(value)) {
    for (Value operand : value.getDefiningOp()->getOperands())
      atStep(operand, mapping);
    builder.clone(*value.getDefiningOp(), mapping);
  }
  return mapping.lookupOrDefault(value);
}

/// Keeps `op`, which is ahead, from reading global memory past the last step.
void Expander::predicate(Operation *op, Value step) {
  if (!isa<CopyOp, LoadOp>(op))
    return;
  OpBuilder before(op);
  Value enable = before.createOrFold<arith::CmpIOp>(
      loc, arith::CmpIPredicate::slt, step, loop.getUpperBound());
  if (Value own = cast<GlobalAccess>(op).getEnable())
    enable = arith::AndIOp::create(before, loc, enable, own);
  if (auto copy = dyn_cast<CopyOp>(op))
    copy.getEnableMutable().assign(enable);
  else
    cast<LoadOp>(op).getEnableMutable().assign(enable);
}

Operation *Expander::peel(Operation *op, IRMapping &mapping) {
  for (OpOperand *use : usesIn(op))
    atStep(use->get(), mapping);
  return builder.clone(*op, mapping);
}

/// Nothing predicates a peeled first or last step, so there must be one.
scf::IfOp Expander::guard() {
  Value any = builder.createOrFold<arith::CmpIOp>(
      loc, arith::CmpIPredicate::slt, loop.getLowerBound(),
      loop.getUpperBound());
  auto branch = scf::IfOp::create(builder, loc, loop.getResultTypes(), any,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  loop->replaceAllUsesWith(branch.getResults());
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, loc, loop.getInitArgs());
  loop->moveBefore(branch.thenBlock(), branch.thenBlock()->end());
  builder.setInsertionPoint(loop);
  return branch;
}

/// The iterations before the first in which every stage has a step to work on.
void Expander::buildPrologue() {
  auto run = [&](Operation *op, int step) {
    IRMapping &mapping = firstSteps[step];
    Value variable = loop.getInductionVar();
    if (!mapping.contains(variable))
      mapping.map(variable, stepsAfter(loop.getLowerBound(), step));
    Operation *clone = peel(op, mapping);
    if (leads.lookup(op) > 0)
      predicate(clone, mapping.lookup(variable));
    prologue.push_back({op, clone, step});
  };
  firstSteps[0].map(loop.getRegionIterArgs(), loop.getInitArgs());
  for (int iteration : llvm::seq(-mostLead, 0))
    for (const Stage &stage : schedule.stages)
      if (int step = iteration + stage.lead; step >= 0)
        for (Operation *op : stage.ops)
          run(op, step);
  if (!lags)
    return;

  for (Operation &op : loop.getBody()->without_terminator())
    if (!leads.contains(&op))
      run(&op, 0);
  loop.setLowerBound(stepsAfter(loop.getLowerBound(), 1));
  for (auto [initial, next] :
       llvm::zip_equal(loop.getInitArgsMutable(), loop.getYieldedValues()))
    if (leadOf(next) == 0)
      initial.set(firstSteps[0].lookupOrDefault(next));
}

/// Puts the body in order, and gives each stage its own step. Returns those.
SmallVector<Value> Expander::shiftStages() {
  SmallVector<Value> steps;
  for (const Stage &stage : schedule.stages) {
    builder.setInsertionPointAfter(stage.start);
    steps.push_back(stepsAfter(loop.getInductionVar(), stage.lead));
  }
  for (auto [op, before] : schedule.moves)
    op->moveBefore(before);

  for (auto [stage, step] : llvm::zip_equal(schedule.stages, steps)) {
    for (Operation *op : stage.ops) {
      builder.setInsertionPoint(op);
      IRMapping mapping;
      mapping.map(loop.getInductionVar(), step);
      for (OpOperand *use : usesIn(op))
        if (dependsOnStepAlone(use->get()))
          use->set(atStep(use->get(), mapping));
      if (stage.lead > 0)
        predicate(op, step);
    }
  }
  return steps;
}

/// A value that one stage computes for the next waits an iteration, so the loop
/// carries it. It takes the place of one that no longer needs carrying, if any.
void Expander::carryAcrossStages() {
  auto crosses = [&](OpOperand &use) {
    return leadOf(use.get()) > leadOfUser(use) && !lateSourceOf(use.get()) &&
           !dependsOnStepAlone(use.get());
  };
  SetVector<Value> crossing;
  for (Operation &op : *loop.getBody())
    for (OpOperand *use : usesIn(&op))
      if (crosses(*use))
        crossing.insert(use->get());
  for (Value argument : loop.getRegionIterArgs())
    if (Value late = lateSourceOf(argument))
      argument.replaceUsesWithIf(
          late, [&](OpOperand &use) { return leadOfUser(use) == 0; });

  for (Value value : crossing) {
    Value initial = firstSteps[std::max(leadOf(value) - 1, 0)].lookup(value);
    auto isVacant = [&](Value argument) {
      return argument.use_empty() && lateSourceOf(argument) &&
             argument.getType() == value.getType();
    };
    size_t place = llvm::find_if(loop.getRegionIterArgs(), isVacant) -
                   loop.getRegionIterArgs().begin();
    if (place == loop.getNumResults())
      loop = cast<scf::ForOp>(
          *loop.replaceWithAdditionalIterOperands(builder, initial, false));
    value.replaceUsesWithIf(loop.getRegionIterArg(place), crosses);
    loop.getInitArgsMutable()[place].set(initial);
    loop.getBody()->getTerminator()->setOperand(place, value);
  }
}

/// The last step of the stages that are behind. `lateSources` has an entry,
/// which may be null, for each result of the old loop.
void Expander::buildEpilogue(ArrayRef<Value> steps,
                             ArrayRef<Value> lateSources) {
  builder.setInsertionPointAfter(loop);
  IRMapping mapping;
  mapping.map(loop.getRegionIterArgs(), loop.getResults());
  Value last = stepsAfter(loop.getUpperBound(), -1);
  for (auto [stage, step] : llvm::zip_equal(schedule.stages, steps)) {
    mapping.map(step, last);
    for (Operation *op : stage.ops)
      peel(op, mapping);
  }
  SmallVector<Value> results;
  for (auto [index, late] : llvm::enumerate(lateSources))
    results.push_back(late ? mapping.lookup(late)
                           : Value(loop.getResult(index)));
  scf::YieldOp::create(builder, loc, results);
}

PipelinedLoop Expander::expand() {
  auto lateSources =
      llvm::map_to_vector(loop.getRegionIterArgs(), [&](Value argument) {
        return lateSourceOf(argument);
      });
  scf::IfOp branch = lags ? guard() : scf::IfOp();
  buildPrologue();
  SmallVector<Value> steps = shiftStages();
  carryAcrossStages();
  if (lags)
    buildEpilogue(steps, lateSources);
  ValueRange results = lags ? branch.getResults() : loop.getResults();
  return {loop, llvm::to_vector(results.take_front(lateSources.size())),
          std::move(prologue)};
}

Error tile::checkSchedule(scf::ForOp loop, const LoopSchedule &schedule) {
  return Expander(loop, schedule).check();
}

PipelinedLoop tile::expandSchedule(scf::ForOp loop,
                                   const LoopSchedule &schedule) {
  return Expander(loop, schedule).expand();
}

void tile::remarkNotPipelined(scf::ForOp loop, Error why) {
  remarkMissed(loop, "pipelining", "this loop is not pipelined: {0}",
               llvm::toString(std::move(why)));
}
