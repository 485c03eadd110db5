// Reads the launch plans out of a lowered module, and lays out their
// workspaces.

#include "Pipeline.h"

#include "convopt/Dialect/ConvOpt/Passes.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace convopt;

constexpr int64_t kWorkspaceAlignment = 256;

static TensorSpec specOf(Value tensor) {
  Storage storage = storageOf(tensor);
  ElementType type =
      llvm::TypeSwitch<Type, ElementType>(getElementTypeOrSelf(tensor))
          .Case([](Float32Type) { return ElementType::F32; })
          .Case([](Float16Type) { return ElementType::F16; })
          .Case([](BFloat16Type) { return ElementType::BF16; })
          .Default([](Type integer) {
            return integer.isInteger(1) ? ElementType::I1 : ElementType::I32;
          });
  return {type, storage.sizes, storage.strides, alignmentOf(tensor)};
}

namespace {
/// Hands out regions of the workspace. A region whose tensor is dead serves
/// again for any that fits it whatever the run-time sizes.
class Workspace {
public:
  explicit Workspace(ArrayRef<Interval> ranges) : ranges(ranges) {}

  BufferRef allocate(tile::LaunchOp launch) {
    Size bytes = product(launch.getSizes()) *
                 tile::bytesOf(launch.getType().getElementType());
    auto isFree = [&](const Part &part) {
      return (part.capacity - bytes).range(ranges).min >= 0 &&
             llvm::all_of(part.owner.getUsers(), [&](Operation *user) {
               return user->isBeforeInBlock(launch);
             });
    };
    auto part = llvm::find_if(parts, isFree);
    if (part == parts.end()) {
      part = parts.insert(part, {total, bytes});
      total += bytes.alignUp(kWorkspaceAlignment);
    }
    part->owner = launch;
    return {BufferRef::Kind::Workspace, 0, part->offset, bytes};
  }

  Size total;

private:
  struct Part {
    Size offset, capacity;
    Value owner;
  };
  ArrayRef<Interval> ranges;
  std::vector<Part> parts;
};
} // namespace

/// The blocks of `launch`, or none where all that read its result have none. So
/// an empty batch does not even pack its filter.
static Size blocksOf(tile::LaunchOp launch, ArrayRef<Interval> ranges) {
  if (!launch->hasOneUse() || launch.getBlocks().range(ranges).min <= 0)
    return launch.getBlocks();
  auto reader = dyn_cast<tile::LaunchOp>(*launch->user_begin());
  if (!reader)
    return launch.getBlocks();
  Size readers = blocksOf(reader, ranges);
  if (readers.range(ranges).min > 0)
    return launch.getBlocks();
  // No grid is larger than the divisor, so this is 0 or 1.
  return launch.getBlocks() * readers.ceilDiv(INT32_MAX);
}

static Function planFunction(func::FuncOp host,
                             const DenseMap<StringAttr, unsigned> &kernels) {
  Function function{host.getName().str()};
  SmallVector<Interval> ranges = tile::symbolRanges(host);
  if (auto names = host->getAttrOfType<ArrayAttr>(kSymbolsAttr))
    for (auto [name, range] :
         llvm::zip(names.getAsValueRange<StringAttr>(), ranges))
      function.sizes.push_back({name.str(), range});
  for (const auto &[value, range, noun] : requirementsOf(host))
    function.requirements.push_back({value, range, noun});

  DenseMap<Value, BufferRef> buffers;
  for (BlockArgument argument : host.getArguments()) {
    buffers[argument] = {BufferRef::Kind::Argument, argument.getArgNumber()};
    function.arguments.push_back(specOf(argument));
  }
  for (OpOperand &result : host.front().getTerminator()->getOpOperands()) {
    buffers[result.get()] = {BufferRef::Kind::Result,
                             result.getOperandNumber()};
    function.results.push_back(specOf(result.get()));
  }

  Workspace workspace(ranges);
  for (tile::LaunchOp op : host.getOps<tile::LaunchOp>()) {
    if (!buffers.contains(op))
      buffers[op] = workspace.allocate(op);
    Launch launch{kernels.at(op.getKernelAttr().getAttr()),
                  blocksOf(op, ranges)};
    for (Value tensor : llvm::concat<Value>(op.getInputs(), op->getResults()))
      launch.buffers.push_back(buffers.at(tensor));
    llvm::append_range(launch.parameters,
                       op.getParameters().value_or(ArrayRef<Size>()));
    function.launches.push_back(std::move(launch));
  }
  function.workspaceBytes = workspace.total;
  return function;
}

static Kernel describeKernel(Operation *kernel) {
  Config config = tile::configOf(kernel);
  Origin origin = Origin::Fixed;
  if (auto spelling = kernel->getAttrOfType<StringAttr>(tile::kOriginAttr))
    for (Origin known :
         {Origin::Given, Origin::Model, Origin::Predicted, Origin::Measured})
      origin = spelling == spellingOf(known) ? known : origin;
  return {
      SymbolTable::getSymbolName(kernel).str(), config.warps() * kWarpSize,
      int(kernel->getAttrOfType<IntegerAttr>(tile::kSharedBytesAttr).getInt()),
      config.str(), origin};
}

Program convopt::planProgram(ModuleOp module) {
  Program program{tile::targetOf(module)};
  DenseMap<StringAttr, unsigned> kernels;
  for (Operation &op : *module.getBody()) {
    if (!tile::isKernel(&op))
      continue;
    kernels[SymbolTable::getSymbolName(&op)] = program.kernels.size();
    program.kernels.push_back(describeKernel(&op));
  }
  for (func::FuncOp host : hostFunctionsOf(module))
    program.functions.push_back(planFunction(host, kernels));
  return program;
}
