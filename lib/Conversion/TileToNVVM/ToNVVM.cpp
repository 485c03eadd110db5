// Turns each kernel, a block's program over tiles, into one thread's program
// over scalars: `arith`, `scf`, `llvm` and `nvvm`.
//
// A tile becomes the registers that its layout gives the thread, and each op is
// lowered where it stands. Address arithmetic is written in full at each use;
// it is arranged so that CSE and LICM leave little of it in a loop. Run-time
// sizes become parameters, which the kernel's launches then list. Expects what
// Preconditions.cpp checks.

#include "Addresses.h"
#include "Preconditions.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/Tile/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

namespace convopt {
#define GEN_PASS_DEF_TONVVMPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;
using namespace convopt::tile;

/// What a thread has of `values`, as the words that control flow carries.
static SmallVector<Value> flatten(Emitter &emitter, ValueRange values) {
  SmallVector<Value> words;
  for (Value value : values) {
    if (!isTile(value.getType())) {
      words.push_back(emitter.scalars.lookup(value));
      continue;
    }
    const Fragment &fragment = emitter.fragment(value);
    words.append(emitter.pack(fragment.elements, fragment.type));
  }
  return words;
}

/// The inverse of `flatten`.
static void bind(Emitter &emitter, ValueRange values, ValueRange words) {
  for (Value value : values) {
    size_t count = 1;
    if (isTile(value.getType())) {
      Fragment &fragment = emitter.define(value);
      count = emitter.wordsFor(fragment.type, fragment.elements.size()).second;
      fragment.elements =
          emitter.unpack(words.take_front(count), fragment.type);
    } else {
      emitter.scalars.map(value, words.front());
    }
    words = words.drop_front(count);
  }
}

LogicalResult tile::lowerOps(Emitter &emitter, Block &block) {
  return success(llvm::all_of(
      block, [&](Operation &op) { return succeeded(lowerOp(emitter, &op)); }));
}

static LogicalResult lowerBlock(Emitter &emitter, Block &from, Block &to) {
  OpBuilder::InsertionGuard guard(emitter);
  emitter.setInsertionPointToEnd(&to);
  return lowerOps(emitter, from);
}

scf::ForOp tile::buildLoop(Emitter &emitter, Value first, Value end, Value step,
                           ValueRange initial) {
  auto loop =
      scf::ForOp::create(emitter, first, end, step, initial,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  // Unrolling is the configuration's to decide, not LLVM's or ptxas's.
  MLIRContext *context = emitter.getContext();
  auto never = LLVM::LoopUnrollAttr::get(context, emitter.getBoolAttr(true), {},
                                         {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, never, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}));
  return loop;
}

static LogicalResult lowerLoop(Emitter &emitter, scf::ForOp op) {
  auto scalar = [&](Value value) { return emitter.scalars.lookup(value); };
  scf::ForOp loop =
      buildLoop(emitter, scalar(op.getLowerBound()), scalar(op.getUpperBound()),
                scalar(op.getStep()), flatten(emitter, op.getInitArgs()));
  bind(emitter, op.getBody()->getArguments(), loop.getBody()->getArguments());
  bind(emitter, op.getResults(), loop.getResults());
  return lowerBlock(emitter, *op.getBody(), *loop.getBody());
}

static LogicalResult lowerBranch(Emitter &emitter, scf::IfOp op) {
  SmallVector<Type> types;
  for (Value result : op.getResults()) {
    std::pair<Type, int> words = {result.getType(), 1};
    if (isTile(result.getType())) {
      Fragment &fragment = emitter.define(result);
      words = emitter.wordsFor(fragment.type, fragment.elements.size());
    }
    types.append(words.second, words.first);
  }
  auto branch = scf::IfOp::create(
      emitter, types, emitter.scalars.lookup(op.getCondition()),
      /*addThenBlock=*/true, /*addElseBlock=*/op.elseBlock() != nullptr);
  bind(emitter, op.getResults(), branch.getResults());
  return failure(
      failed(lowerBlock(emitter, *op.thenBlock(), *branch.thenBlock())) ||
      (op.elseBlock() &&
       failed(lowerBlock(emitter, *op.elseBlock(), *branch.elseBlock()))));
}

LogicalResult tile::lowerOp(Emitter &emitter, Operation *op) {
  emitter.setLoc(op->getLoc());
  auto becomes = [&](Value value) {
    emitter.scalars.map(op->getResult(0), value);
    return success();
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<LoadOp, StoreOp, CopyOp, AllocOp, ReadOp, GatherOp, WriteOp,
            BarrierOp, DotOp, SplatOp, ItemOp, IotaOp, BroadcastOp, ReduceOp,
            ConvertOp, SliceOp, StackOp, AsyncDotOp, DotWaitOp, TmaLoadOp,
            TmaStoreOp, TurnOp, WarpSpecializeOp, AnyOp, OffsetsOp,
            IndexedLoadOp, MomentsOp, UpdateOp>(
          [&](auto tileOp) { return lower(emitter, tileOp); })
      .Case([&](ExchangeOp exchange) { return lower(emitter, exchange); })
      .Case([&](RingOp ring) {
        auto make = ring.getMbarriers() ? makeMbarrierRing : makeBarrierRing;
        return success((emitter.rings[ring] = make(emitter, ring)) != nullptr);
      })
      .Case<AcquireOp, SettleOp, CommitOp, AwaitOp, ReleaseOp, SkipOp, DrainOp>(
          [&](auto step) {
            emitter.rings.at(step.getRing())->lower(step);
            return success();
          })
      .Case([&](PagedOp paged) {
        if (emitter.fresh.contains(paged.getPool()))
          emitter.fresh.insert(paged);
        return becomes(emitter.scalars.lookup(paged.getPool()));
      })
      .Case([&](BlockIdOp) {
        return becomes(NVVM::BlockIdXOp::create(emitter, emitter.getI32Type()));
      })
      .Case([&](GridSizeOp) {
        return becomes(NVVM::GridDimXOp::create(emitter, emitter.getI32Type()));
      })
      .Case([&](WarpgroupOp) {
        return becomes(emitter.valueOf(
            {emitter.warpgroupNumber(), -emitter.firstWarpgroup()}));
      })
      .Case([&](SizeOp size) {
        return becomes(
            emitter.valueOf(emitter.size(size.getValue(), size.getType())));
      })
      .Case([&](scf::ForOp loop) { return lowerLoop(emitter, loop); })
      .Case([&](scf::IfOp branch) { return lowerBranch(emitter, branch); })
      .Case([&](scf::YieldOp) {
        return success(
            scf::YieldOp::create(emitter, flatten(emitter, op->getOperands())));
      })
      .Case([&](func::ReturnOp) {
        return success(LLVM::ReturnOp::create(emitter, ValueRange()));
      })
      .Default([&](Operation *) -> LogicalResult {
        auto isScalar = [](Type type) { return type.isIntOrFloat(); };
        if (op->getNumRegions() == 0 &&
            llvm::all_of(op->getOperandTypes(), isScalar) &&
            llvm::all_of(op->getResultTypes(), isScalar))
          return success(emitter.clone(*op, emitter.scalars));
        if (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
            isTile(op->getResult(0).getType()))
          return lowerElementwise(emitter, op);
        return errorAt(op, "a kernel cannot hold '{0}'", op->getName());
      });
}

/// Makes the last arguments tensor maps that are passed by value, and read in
/// place.
static void declareTensorMaps(LLVM::LLVMFuncOp function,
                              ArrayRef<Attribute> maps) {
  if (maps.empty())
    return;
  Builder builder(function);
  function->setAttr(kTensorMapsAttr, builder.getArrayAttr(maps));
  for (unsigned index :
       llvm::seq<unsigned>(function.getNumArguments() - maps.size(),
                           function.getNumArguments())) {
    function.setArgAttr(
        index, LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(builder.getI8Type(), 128)));
    function.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                        builder.getI64IntegerAttr(64));
    function.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                        builder.getUnitAttr());
  }
}

/// Replaces `kernel`, and returns the run-time sizes that it takes.
static FailureOr<SmallVector<Size>> lowerKernel(func::FuncOp kernel,
                                                DenseSet<Value> fresh) {
  if (failed(checkLowerable(kernel)))
    return failure();

  Region body;
  Block &entry = body.emplaceBlock();
  Emitter emitter(kernel.getLoc(), &entry);
  for (BlockArgument pointer : kernel.getArguments())
    emitter.scalars.map(
        pointer, entry.addArgument(LLVM::LLVMPointerType::get(
                                       kernel.getContext(), kGlobalSpace),
                                   pointer.getLoc()));
  emitter.fresh = std::move(fresh);
  prepareExchange(emitter, kernel);
  beginLaunch(emitter, kernel);
  if (failed(lowerBlock(emitter, kernel.front(), entry)))
    return failure();
  carrySlotOffsets(entry);
  if (failed(checkSymbols(kernel, emitter.parameters)))
    return failure();

  for (Value address : llvm::make_second_range(emitter.tensorMaps))
    address.replaceAllUsesWith(
        entry.addArgument(address.getType(), kernel.getLoc()));

  OpBuilder builder(kernel);
  auto function = LLVM::LLVMFuncOp::create(
      builder, kernel.getLoc(), kernel.getName(),
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  llvm::to_vector(entry.getArgumentTypes())));
  function.getBody().takeBody(body);
  function->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                    builder.getDenseI32ArrayAttr(threadsOf(kernel)));
  declareTensorMaps(function, llvm::to_vector(emitter.tensorMaps.keys()));
  if (int cluster = configOf(kernel).clusterSize(); cluster > 1)
    function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      builder.getDenseI32ArrayAttr({cluster, 1, 1}));
  // Without this, ptxas may spill to reach an occupancy of its own choosing.
  function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    builder.getI32IntegerAttr(1));
  kernel.erase();
  return emitter.parameters;
}

namespace {
struct ToNVVM : convopt::impl::ToNVVMPassBase<ToNVVM> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(checkLaunches(module)))
      return signalPassFailure();
    if (!kernelsOf(module).empty() && !module.lookupSymbol(kSharedSymbol)) {
      auto builder = OpBuilder::atBlockBegin(module.getBody());
      LLVM::GlobalOp::create(builder, module.getLoc(),
                             LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                             /*isConstant=*/false, LLVM::Linkage::External,
                             kSharedSymbol, Attribute(), kBufferAlignment,
                             kSharedSpace);
    }

    DenseMap<StringAttr, DenseSet<Value>> fresh = findFreshPointers(module);
    DenseMap<StringAttr, SizesAttr> parameters;
    for (func::FuncOp kernel : kernelsOf(module)) {
      StringAttr name = kernel.getNameAttr();
      FailureOr<SmallVector<Size>> sizes =
          lowerKernel(kernel, fresh.lookup(name));
      if (failed(sizes))
        return signalPassFailure();
      if (!sizes->empty())
        parameters[name] = SizesAttr::get(&getContext(), *sizes);
    }
    for (func::FuncOp host : module.getOps<func::FuncOp>())
      for (LaunchOp launch : host.getOps<LaunchOp>())
        if (SizesAttr sizes =
                parameters.lookup(launch.getKernelAttr().getAttr()))
          launch.setParametersAttr(sizes);
  }
};
} // namespace
