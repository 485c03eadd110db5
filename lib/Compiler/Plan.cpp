// Reads the launch plans out of a lowered module, and lays out their
// workspaces. Each launch goes to the earliest stage that knows its inputs:
// loading, preparing, or the call.

#include "Plan.h"

#include "Pipeline.h"

#include "convopt/Dialect/ConvOpt/ConstantPool.h"
#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/Tile/ElementTypes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// The last op that uses `tensor` or a part of it, if that comes after `last`.
static Operation *lastUserOf(Value tensor, Operation *last) {
  for (Operation *user : tensor.getUsers())
    if (last->isBeforeInBlock(user))
      last = user;
  if (auto concat = tensor.getDefiningOp<ConcatOp>())
    for (Value part : concat.getParts())
      last = lastUserOf(part, last);
  return last;
}

static TensorSpec specOf(Value tensor) {
  Storage storage = storageOf(tensor);
  return {*elementTypeOf(getElementTypeOrSelf(tensor)), storage.sizes,
          storage.strides, alignmentOf(tensor)};
}

/// `entry` is one of a kernel's tile::kTensorMapsAttr.
static TensorMap tensorMapOf(ArrayAttr entry) {
  auto buffer = cast<tile::SharedType>(cast<TypeAttr>(entry[2]).getValue());
  SharedLayout layout = buffer.getLayout();
  Tma tma = llvm::cantFail(Tma::plan(cast<tile::ViewAttr>(entry[1]).getValue(),
                                     kDefaultAlignment, layout,
                                     cast<IntegerAttr>(entry[3]).getInt()));
  auto inBytes = [&](const Size &elements) {
    return elements * layout.elementBytes;
  };
  return {
      unsigned(cast<IntegerAttr>(entry[0]).getInt()),
      inBytes(tma.offset),
      *storedTypeOf(buffer.getElementType()),
      tma.sizes,
      llvm::to_vector(llvm::map_range(llvm::drop_begin(tma.strides), inBytes)),
      tma.box,
      tma.elementStrides,
      tma.lowerCorner,
      tma.upperCorner,
      layout.pitch ? 0 : layout.panelWidth() * layout.elementBytes};
}

namespace {
/// Hands out regions of the workspace. A region whose tensor is dead serves
/// again for any that fits it whatever the run-time sizes.
class Workspace {
public:
  explicit Workspace(ArrayRef<Interval> ranges) : ranges(ranges) {}

  BufferRef allocate(Value result) {
    Size bytes = product(sizesOf(wholeOf(result))) * elementBytes(result);
    Operation *launch = result.getDefiningOp();
    auto isFree = [&](const Part &part) {
      return part.lastUser->isBeforeInBlock(launch) &&
             (part.capacity - bytes).range(ranges).min >= 0;
    };
    auto part = llvm::find_if(parts, isFree);
    if (part == parts.end()) {
      part = parts.insert(part, {total, bytes});
      total += bytes.alignUp(kPartAlignment);
    }
    part->lastUser = lastUserOf(wholeOf(result), launch);
    return {BufferRef::Kind::Workspace, 0, part->offset, bytes};
  }

  Size total;

private:
  struct Part {
    Size offset, capacity;
    Operation *lastUser = nullptr;
  };
  ArrayRef<Interval> ranges;
  std::vector<Part> parts;
};
} // namespace

/// The blocks of each launch in a call, or none where all that read its result
/// have none. So an empty batch does not even pack its filter.
static DenseMap<Operation *, Size> blocksOfLaunches(func::FuncOp host,
                                                    ArrayRef<Interval> ranges) {
  DenseMap<Operation *, Size> known;
  for (Operation &op : llvm::reverse(host.front())) {
    auto launch = dyn_cast<tile::LaunchOp>(op);
    if (!launch)
      continue;
    Size blocks = launch.getBlocks();
    if (!launch->use_empty() && llvm::all_equal(launch->getUsers()) &&
        blocks.range(ranges).min > 0)
      if (auto reader = known.find(*launch->user_begin());
          reader != known.end() && reader->second.range(ranges).min <= 0)
        // No grid is larger than the divisor, so the factor is 0 or 1.
        blocks *= reader->second.ceilDiv(INT32_MAX);
    known[launch] = blocks;
  }
  return known;
}

namespace {
/// What the launches of a kernel need to know of it.
struct Callee {
  unsigned index; ///< In Program::kernels.
  std::vector<TensorMap> tensorMaps;
};

/// Adds one function to a program.
class Planner {
public:
  Planner(func::FuncOp host, Program &program)
      : host(host), stages(stagesOf(host.front())), program(program),
        function(program.functions.emplace_back()),
        variant(function.variants.emplace_back()) {}
  void run(const DenseMap<StringAttr, Callee> &kernels);

private:
  void describeSignature();
  void settleStages();
  BufferRef addConstant(Constant constant);
  BufferRef allocate(Value result, Stage stage, Workspace &workspace);
  /// Where a launch of `stage` finds `tensor`.
  BufferRef bufferOf(Value tensor, Stage stage);

  func::FuncOp host;
  Stages stages;
  Program &program;
  Function &function;
  Variant &variant;
  DenseMap<Value, BufferRef> buffers, copiedWeights;
};
} // namespace

void Planner::describeSignature() {
  function.name = host.getName();
  variant.ranges = tile::symbolRanges(host);
  variant.multiples = multiplesOf(host);
  variant.multiples.resize(variant.ranges.size(), 1);
  if (auto names = host->getAttrOfType<ArrayAttr>(kSymbolsAttr))
    for (auto [name, range] :
         llvm::zip(names.getAsValueRange<StringAttr>(), variant.ranges))
      function.sizes.push_back({name.str(), range});
  for (const auto &[value, range, noun] : requirementsOf(host))
    variant.requirements.push_back({value, range, noun});

  for (BlockArgument argument : host.getArguments()) {
    buffers[argument] = {BufferRef::Kind::Argument, argument.getArgNumber()};
    TensorSpec &spec = function.arguments.emplace_back(specOf(argument));
    spec.isWeight = stages.at(argument) == Stage::Prepare;
    // Callers read the run-time sizes from these, so they are spelt plainly.
    if (auto plain = host.getArgAttrOfType<tile::SizesAttr>(
            argument.getArgNumber(), kSizesAttr)) {
      if (spec.strides == denseStrides(spec.sizes))
        spec.strides = denseStrides(plain.getValues());
      spec.sizes = llvm::to_vector(plain.getValues());
    }
  }
  for (OpOperand &result : host.front().getTerminator()->getOpOperands()) {
    buffers[result.get()] = {BufferRef::Kind::Result,
                             result.getOperandNumber()};
    function.results.push_back(specOf(result.get()));
  }
}

BufferRef Planner::addConstant(Constant constant) {
  program.constants.push_back(constant);
  return {BufferRef::Kind::Constant, unsigned(program.constants.size() - 1), 0,
          constant.bytes};
}

/// From the first element to the last, of a tensor with static extents.
static int64_t spannedBytes(Value tensor) {
  Storage storage = storageOf(tensor);
  return product(storage.sizes) == 0
             ? 0
             : *storage.span().constant() * elementBytes(tensor);
}

BufferRef Planner::allocate(Value result, Stage stage, Workspace &workspace) {
  if (stage == Stage::Call)
    return workspace.allocate(result);
  int64_t bytes = spannedBytes(wholeOf(result));
  return stage == Stage::Load ? addConstant({bytes})
                              : function.preparation.allocate(bytes);
}

BufferRef Planner::bufferOf(Value tensor, Stage stage) {
  if (isConstantTensor(tensor.getDefiningOp()) && !buffers.contains(tensor))
    buffers[tensor] = addConstant(
        {spannedBytes(tensor),
         ConstantPool::of(host.getContext()).share(tensor.getDefiningOp())});
  BufferRef buffer = buffers.at(wholeOf(tensor));
  if (stage != Stage::Call || buffer.kind != BufferRef::Kind::Argument ||
      !function.arguments[buffer.index].isWeight)
    return buffer;

  // A call is not given the weights, even those that need no packing.
  auto [copy, isNew] = copiedWeights.try_emplace(tensor);
  if (int64_t bytes = spannedBytes(tensor); isNew) {
    copy->second = function.preparation.allocate(bytes);
    if (bytes > 0)
      function.preparation.copies.push_back(
          {buffer.index, *copy->second.offset.constant(), bytes});
  }
  return copy->second;
}

/// Whether it takes a run-time size, or shares a buffer in a way that only a
/// call keeps track of.
static bool needsCall(tile::LaunchOp op) {
  auto isShared = [](Value result) { return wholeOf(result) != result; };
  return !op.getBlocks().constant() ||
         !op.getParameters().value_or(ArrayRef<Size>()).empty() ||
         llvm::any_of(op->getUsers(), llvm::IsaPred<OverlayOp>) ||
         (op->getNumResults() > 1 && llvm::any_of(op->getResults(), isShared));
}

/// Puts each buffer off until all the launches that write it can run, and so
/// those that read it.
void Planner::settleStages() {
  for (bool changed = true; std::exchange(changed, false);) {
    for (tile::LaunchOp op : host.getOps<tile::LaunchOp>()) {
      Stage stage = needsCall(op) ? Stage::Call : Stage::Load;
      for (Value tensor : llvm::concat<Value>(op.getInputs(), op->getResults()))
        stage = std::max(stage, stages.at(wholeOf(tensor)));
      for (Value result : op->getResults())
        changed |= std::exchange(stages[wholeOf(result)], stage) != stage;
    }
  }
}

void Planner::run(const DenseMap<StringAttr, Callee> &kernels) {
  describeSignature();
  settleStages();
  Workspace workspace(variant.ranges);
  DenseMap<Operation *, Size> blocks = blocksOfLaunches(host, variant.ranges);
  for (tile::LaunchOp op : host.getOps<tile::LaunchOp>()) {
    Stage stage = stages.at(wholeOf(op->getResult(0)));
    for (Value result : op->getResults()) {
      if (Value whole = wholeOf(result); !buffers.contains(whole))
        buffers[whole] = allocate(result, stage, workspace);
    }
    const Callee &callee = kernels.at(op.getKernelAttr().getAttr());
    Launch launch{callee.index,
                  stage == Stage::Call ? blocks.at(op) : op.getBlocks()};
    for (Value tensor : llvm::concat<Value>(op.getInputs(), op->getResults()))
      launch.buffers.push_back(bufferOf(tensor, stage));
    llvm::append_range(launch.parameters,
                       op.getParameters().value_or(ArrayRef<Size>()));
    launch.tensorMaps = callee.tensorMaps;
    launch.results = op->getNumResults();
    (stage == Stage::Call      ? variant.launches
     : stage == Stage::Prepare ? function.preparation.launches
                               : program.setup)
        .push_back(std::move(launch));
  }
  variant.workspaceBytes = workspace.total;
}

static Kernel describeKernel(Operation *kernel) {
  Config config = tile::configOf(kernel);
  Origin origin = Origin::Fixed;
  if (auto spelling = kernel->getAttrOfType<StringAttr>(tile::kOriginAttr))
    for (Origin known :
         {Origin::Given, Origin::Model, Origin::Predicted, Origin::Measured})
      origin = spelling == spellingOf(known) ? known : origin;
  Kernel described{
      SymbolTable::getSymbolName(kernel).str(),
      kernel->getAttrOfType<DenseI32ArrayAttr>(
          NVVM::NVVMDialect::getMaxntidAttrName())[0],
      int(kernel->getAttrOfType<IntegerAttr>(tile::kSharedBytesAttr).getInt()),
      config.str(),
      origin,
      config.clusterSize(),
      config.isPersistent(),
      tile::targetOf(kernel).architecture->hasDependentLaunch()};
  if (auto notes = kernel->getAttrOfType<ArrayAttr>(tile::kNotesAttr))
    for (StringRef note : notes.getAsValueRange<StringAttr>())
      described.notes.push_back(note.str());
  return described;
}

Program convopt::planProgram(ModuleOp module) {
  Program program{tile::targetOf(module)};
  DenseMap<StringAttr, Callee> kernels;
  for (Operation &op : *module.getBody()) {
    if (!tile::isKernel(&op))
      continue;
    Callee &callee = kernels[SymbolTable::getSymbolName(&op)];
    callee.index = program.kernels.size();
    if (auto maps = op.getAttrOfType<ArrayAttr>(tile::kTensorMapsAttr))
      llvm::append_range(
          callee.tensorMaps,
          llvm::map_range(maps.getAsRange<ArrayAttr>(), tensorMapOf));
    program.kernels.push_back(describeKernel(&op));
  }
  for (func::FuncOp host : hostFunctionsOf(module))
    Planner(host, program).run(kernels);
  return program;
}
