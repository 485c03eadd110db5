// Horizontal fusion: successive kernels that only pack or convert become one.
//
//   pack_x<<<4>>>(x, x')         pack<<<4 + 6>>>(x, w, x', w'):
//   pack_w<<<6>>>(w, w')    =>     if block < 4: pack_x(block)
//   conv(x', w')                   else:         pack_w(block - 4)
//                                conv(x', w')
//
// A filter is small, so packing it costs little more than a launch, and a
// network whose parameters may change pays that for each layer in each call.
// So in a function with `convopt.merge_packing`, all that pack its arguments
// first move to its start. The price of that is workspace, since all packed
// tensors then live at once.
//
// Parts that launch the same kernel branch to one copy of its code.
//
// Kernels that read each other's results go into successive launches. Expects
// kernels in the LLVM dialect, where joining them is only a matter of branches.

#include "Pipeline.h"

#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Runtime/Plan.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/IRMapping.h"

#include <map>

using namespace convopt;

namespace {
struct Part {
  tile::LaunchOp launch;
  LLVM::LLVMFuncOp kernel;
  int64_t blocks;
  int64_t firstBlock = 0; ///< In the merged grid.
  /// The merged kernel's arguments that stand for this one's.
  SmallVector<Value> pointers = {};

  Attribute threads() const {
    return kernel->getAttr(NVVM::NVVMDialect::getMaxntidAttrName());
  }
};

/// Parts that one launch can hold.
struct Group {
  SmallVector<Part> parts;
  int64_t blocks = 0, parameters = 0;

  bool hasRoomFor(Part part) const {
    return (parts.empty() || parts.front().threads() == part.threads()) &&
           blocks + part.blocks <= kMaxExtent &&
           parameters + part.kernel.getNumArguments() <=
               CONVOPT_RT_MAX_PARAMETERS;
  }
  void add(Part part) {
    part.firstBlock = std::exchange(blocks, blocks + part.blocks);
    parameters += part.kernel.getNumArguments();
    parts.push_back(part);
  }
};
} // namespace

/// `launch` as a part, if it is a kernel of static size with no configuration,
/// and so no origin, that fills an intermediate in each call.
static std::optional<Part> partOf(tile::LaunchOp launch, SymbolTable &symbols,
                                  const Stages &stages) {
  auto kernel = symbols.lookup<LLVM::LLVMFuncOp>(launch.getKernel());
  int64_t blocks = launch.getBlocks().constant().value_or(0);
  if (!kernel || kernel.isExternal() || kernel->hasAttr(tile::kOriginAttr) ||
      kernel.getNumArguments() != launch.getInputs().size() + 1 ||
      blocks == 0 || launch.getParameters() || !launch.getOthers().empty() ||
      stages.at(launch.getResult()) != Stage::Call ||
      !llvm::all_of(launch->getUsers(), llvm::IsaPred<tile::LaunchOp>))
    return std::nullopt;
  return Part{launch, kernel, blocks};
}

/// Moves the parts that need only arguments to the start. Each joins the first
/// group that has room and that follows its inputs'.
static void hoistParts(func::FuncOp host, SymbolTable &symbols,
                       const Stages &stages) {
  SmallVector<Group> groups;
  // For each tensor that a part may read, the first group that may read it.
  DenseMap<Value, size_t> ready;
  for (Value argument : host.getArguments())
    ready[argument] = 0;
  for (tile::LaunchOp launch : host.getOps<tile::LaunchOp>()) {
    std::optional<Part> part = partOf(launch, symbols, stages);
    auto isReady = [&](Value input) { return ready.contains(input); };
    if (!part || !llvm::all_of(launch.getInputs(), isReady))
      continue;
    size_t index = 0;
    for (Value input : launch.getInputs())
      index = std::max(index, ready[input]);
    while (index < groups.size() && !groups[index].hasRoomFor(*part))
      ++index;
    if (index == groups.size())
      groups.emplace_back();
    groups[index].add(*part);
    ready[launch.getResult()] = index + 1;
  }
  for (Group &group : llvm::reverse(groups))
    for (Part &part : llvm::reverse(group.parts))
      part.launch->moveBefore(&host.front().front());
}

/// The runs of parts with no other launch between them.
static SmallVector<Group> runsOf(func::FuncOp host, SymbolTable &symbols,
                                 const Stages &stages) {
  SmallVector<Group> runs(1);
  for (tile::LaunchOp launch : host.getOps<tile::LaunchOp>()) {
    std::optional<Part> part = partOf(launch, symbols, stages);
    auto feedsIt = [&](Part earlier) {
      return llvm::is_contained(launch.getInputs(), earlier.launch.getResult());
    };
    if (!part || !runs.back().hasRoomFor(*part) ||
        llvm::any_of(runs.back().parts, feedsIt))
      runs.emplace_back();
    if (part)
      runs.back().add(*part);
  }
  llvm::erase_if(runs, [](const Group &run) { return run.parts.size() < 2; });
  return runs;
}

/// Copies `kernel` to the end of `body`. The first block, which is returned,
/// takes the kernel's arguments and then its block index.
static Block *copyInto(Region &body, LLVM::LLVMFuncOp kernel) {
  IRMapping mapping;
  kernel.getBody().cloneInto(&body, mapping);
  Block *entry = mapping.lookup(&kernel.front());
  Value blockId = entry->addArgument(IntegerType::get(kernel.getContext(), 32),
                                     kernel.getLoc());
  kernel.walk([&](NVVM::BlockIdXOp original) {
    Value id = mapping.lookup(original.getResult());
    id.replaceAllUsesWith(blockId);
    id.getDefiningOp()->erase();
  });
  return entry;
}

/// Adds the blocks of `parts` to `merged`, under a binary search for the part
/// that has this thread block. Returns the search's first block. `copies` has
/// the kernels that are there already.
static Block *dispatch(LLVM::LLVMFuncOp merged, ArrayRef<Part> parts,
                       Value blockId, DenseMap<Operation *, Block *> &copies) {
  Region &body = merged.getBody();
  ImplicitLocOpBuilder builder(merged.getLoc(), merged);
  auto startOf = [&](const Part &part) {
    return LLVM::ConstantOp::create(builder, blockId.getType(),
                                    part.firstBlock);
  };
  if (size_t half = parts.size() / 2) {
    Block *test = builder.createBlock(&body, body.end());
    Value isLow = LLVM::ICmpOp::create(builder, LLVM::ICmpPredicate::ult,
                                       blockId, startOf(parts[half]));
    Block *low = dispatch(merged, parts.take_front(half), blockId, copies);
    Block *high = dispatch(merged, parts.drop_front(half), blockId, copies);
    LLVM::CondBrOp::create(builder, isLow, low, high);
    return test;
  }

  LLVM::LLVMFuncOp kernel = parts.front().kernel;
  Block *leaf = builder.createBlock(&body, body.end());
  SmallVector<Value> operands = parts.front().pointers;
  operands.push_back(
      LLVM::SubOp::create(builder, blockId, startOf(parts.front())));
  Block *&copy = copies[kernel];
  if (!copy)
    copy = copyInto(body, kernel);
  LLVM::BrOp::create(builder, operands, copy);
  return leaf;
}

static LLVM::LLVMFuncOp mergeKernels(MutableArrayRef<Part> parts,
                                     SymbolTable &symbols) {
  // The first part's name serves, being a PTX identifier that names the host.
  LLVM::LLVMFuncOp merged = parts.front().kernel.cloneWithoutRegions();
  merged.setName((merged.getName() + "_merged").str());
  symbols.insert(merged);

  ImplicitLocOpBuilder builder(merged.getLoc(), merged);
  Block *entry = builder.createBlock(&merged.getBody());
  auto pass = [&](Part &part, Value pointer) {
    part.pointers.push_back(
        entry->addArgument(pointer.getType(), pointer.getLoc()));
  };
  // As in any kernel, all the inputs come before the results.
  for (Part &part : parts)
    for (Value input : part.kernel.getArguments().drop_back())
      pass(part, input);
  for (Part &part : parts)
    pass(part, part.kernel.getArguments().back());
  Value blockId = NVVM::BlockIdXOp::create(builder, builder.getI32Type());
  DenseMap<Operation *, Block *> copies;
  LLVM::BrOp::create(builder, dispatch(merged, parts, blockId, copies));
  merged.setFunctionType(LLVM::LLVMFunctionType::get(
      merged.getFunctionType().getReturnType(),
      llvm::to_vector(merged.front().getArgumentTypes())));

  int64_t sharedBytes = 0;
  for (Part &part : parts)
    if (auto bytes =
            part.kernel->getAttrOfType<IntegerAttr>(tile::kSharedBytesAttr))
      sharedBytes = std::max(sharedBytes, bytes.getInt());
  merged->setAttr(tile::kSharedBytesAttr,
                  builder.getI32IntegerAttr(int(sharedBytes)));
  return merged;
}

/// Replaces the launches of `group` by one of `kernel`, with all their results.
static void mergeLaunches(Group &group, LLVM::LLVMFuncOp kernel) {
  SmallVector<Value> inputs;
  SmallVector<Type> types;
  SmallVector<Attribute> sizes;
  for (Part &part : group.parts) {
    llvm::append_range(inputs, part.launch.getInputs());
    types.push_back(part.launch.getResult().getType());
    sizes.push_back(part.launch.getSizesAttr());
  }
  tile::LaunchOp first = group.parts.front().launch;
  ImplicitLocOpBuilder builder(first.getLoc(), group.parts.back().launch);
  auto merged = tile::LaunchOp::create(
      builder, types, FlatSymbolRefAttr::get(kernel), inputs,
      builder.getAttr<tile::SizeAttr>(Size(group.blocks)), first.getSizesAttr(),
      builder.getArrayAttr(ArrayRef(sizes).drop_front()),
      /*parameters=*/nullptr);
  for (auto [part, result] :
       llvm::zip_equal(group.parts, merged->getResults())) {
    part.launch.getResult().replaceAllUsesWith(result);
    part.launch.erase();
  }
}

namespace {
struct MergePacking : PassWrapper<MergePacking, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(MergePacking)

  StringRef getArgument() const override { return "convopt-merge-packing"; }
  StringRef getDescription() const override {
    return "Merge successive kernels that pack tensors";
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseSet<Operation *> copied;
    // Equal layers have equal runs: the same kernels, on as many blocks.
    using Contents = std::vector<std::pair<Operation *, int64_t>>;
    std::map<Contents, LLVM::LLVMFuncOp> merged;
    for (func::FuncOp host : hostFunctionsOf(getOperation())) {
      Stages stages = stagesOf(host.front());
      if (host->hasAttr(kMergePackingAttr))
        hoistParts(host, symbols, stages);
      for (Group &run : runsOf(host, symbols, stages)) {
        Contents contents;
        for (Part &part : run.parts) {
          contents.emplace_back(part.kernel, part.blocks);
          copied.insert(part.kernel);
        }
        LLVM::LLVMFuncOp &kernel = merged[contents];
        if (!kernel)
          kernel = mergeKernels(run.parts, symbols);
        mergeLaunches(run, kernel);
      }
    }
    // A part's kernel stays if anything else launches it.
    getOperation().walk([&](tile::LaunchOp launch) {
      copied.erase(symbols.lookup(launch.getKernelAttr().getAttr()));
    });
    for (Operation *kernel : copied)
      symbols.erase(kernel);
  }
};
} // namespace

std::unique_ptr<Pass> convopt::createMergePackingPass() {
  return std::make_unique<MergePacking>();
}
