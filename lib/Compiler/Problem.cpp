#include "convopt/Compiler/Problem.h"

#include "Arrangements.h"
#include "ProblemSet.h"
#include "convopt/Compiler/Space.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/Storage.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/Support/Endian.h"

using namespace convopt;

/// With no bounds to go by, a problem is ranked where its result is this large.
constexpr int64_t kTypicalElements = 1 << 23;
constexpr int64_t kLargestTypical = 1 << 16, kLastResortSize = 64;
/// The least at which attention's lengths are ranked.
constexpr int64_t kTypicalLength = 2048, kTypicalSequences = 8;
/// A matmul's unbounded K does not show in its result, and is taken for this.
constexpr int64_t kTypicalDepth = 2048;
/// Larger multiples than this change no kernel.
constexpr int64_t kLargestMultiple = 64;

/// Whether `tensor`, or anything that it is a view of, has several readers.
static bool isShared(Value tensor) {
  Operation *source = tensor.getDefiningOp();
  return readersOf(tensor).size() > 1 ||
         (isViewOp(source) && isShared(source->getOperand(0)));
}

namespace {
/// Copies a fusion, and the view ops that fold into it, to a function of its
/// own.
class Isolation {
public:
  Isolation(const Fusion &fusion, const Stages &stages, func::FuncOp function)
      : stages(stages), function(function),
        builder(OpBuilder::atBlockEnd(function.addEntryBlock())),
        ranges(tile::symbolRanges(fusion.op)),
        hasMultiples(fusion.op->getParentOp()->hasAttr(kMultiplesAttr)) {
    for (Operation *link : fusion.first)
      copy(link);
    for (Operation *link : fusion.prologue)
      if (Operation *copied = copy(link); link->hasAttr(kOrderAttr))
        copied->setAttr(kOrderAttr, link->getAttr(kOrderAttr));
    Operation *copied = copy(fusion.op);
    for (Operation *link : fusion.epilogue)
      copy(link);
    for (TunableOp op : function.getOps<TunableOp>()) {
      op.setConfigAttr({});
      op.normalize();
    }
    if (gateOf(fusion.op))
      copied->setAttr(kGatedAttr, builder.getBoolAttr(true));
    SmallVector<Value> results = {fusion.result()};
    llvm::append_range(results, fusion.op->getResults().drop_front());
    if (!fusion.first.empty()) {
      copied->setAttr(kBackToBackAttr, builder.getBoolAttr(true));
      if (isShared(fusion.op->getOperand(0)))
        results.push_back(fusion.first.back()->getResult(0));
    }
    func::ReturnOp::create(builder, fusion.result().getLoc(),
                           llvm::map_to_vector(results, [&](Value result) {
                             return mapping.lookup(result);
                           }));
    function.setType(builder.getFunctionType(
        function.front().getArgumentTypes(), ValueRange(results).getTypes()));
    function.setAllArgAttrs(attributes);
    if (!multiples.empty())
      function->setAttr(kMultiplesAttr,
                        multiples.getDictionary(builder.getContext()));
    for (auto [index, result] : llvm::enumerate(results))
      function.setResultAttrs(
          index, describeStorage(result).getDictionary(builder.getContext()));
  }

  DimBounds bounds;

private:
  Operation *copy(Operation *op);
  NamedAttrList describeStorage(Value base);
  void addArgument(Value base);

  const Stages &stages;
  func::FuncOp function;
  OpBuilder builder;
  SmallVector<Interval> ranges;
  bool hasMultiples;
  NamedAttrList multiples;
  IRMapping mapping;
  SmallVector<DictionaryAttr> attributes;
  /// The distinct run-time extents; the i-th is named "d<i>".
  SmallVector<Size> extents;
};
} // namespace

Operation *Isolation::copy(Operation *op) {
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (mapping.contains(operand))
      continue;
    if (isShapeOp(source) || isa_and_present<IotaOp>(source) ||
        (isViewOp(source) && !needsDenseSource(source)))
      copy(source);
    else
      addArgument(operand);
  }
  Operation *copied = builder.clone(*op, mapping);
  copied->setDiscardableAttrs(builder.getDictionaryAttr({}));
  return copied;
}

/// How a part of a concatenation lies in memory. A gap that is only known at
/// run time counts as one element, which promises the least alignment.
static void describePart(Value part, NamedAttrList &described) {
  Builder builder(part.getContext());
  Storage storage = storageOf(part);
  SmallVector<Size> room = sizesOf(wholeOf(part));
  // A step along one axis is more room for the next in memory.
  OpOperand *place = placeInConcatenation(part);
  SmallVector<int64_t> steps =
      cast<ConcatOp>(place->getOwner()).getStepsOf(*place);
  DenseI64ArrayAttr order = orderOf(part);
  int64_t outerStep = 1;
  for (size_t position : llvm::seq(room.size())) {
    size_t axis = order ? order[position] : position;
    room[axis] = (room[axis] * outerStep).floorDiv(steps[axis]);
    outerStep = steps[axis];
  }
  SmallVector<int64_t> gaps;
  for (auto [own, all] : llvm::zip_equal(storage.sizes, room))
    gaps.push_back((all - own).constant().value_or(1));
  described.set(kGapsAttr, builder.getI64ArrayAttr(gaps));
  int64_t alignment = alignmentOf(part);
  while (!(storage.offset * elementBytes(part)).isMultipleOf(alignment))
    alignment /= 2;
  if (alignment != kDefaultAlignment)
    described.set(kAlignAttr, builder.getI64IntegerAttr(alignment));
}

NamedAttrList Isolation::describeStorage(Value base) {
  NamedAttrList described;
  if (isViewOp(base.getDefiningOp()))
    return described;
  Storage storage = storageOf(wholeOf(base));
  if (DenseI64ArrayAttr order = orderOf(base))
    described.set(kOrderAttr, order);
  else if (storage.strides != denseStrides(storage.sizes))
    described.set(kStridesAttr, builder.getI64ArrayAttr(llvm::map_to_vector(
                                    storage.strides, [](const Size &stride) {
                                      return *stride.constant();
                                    })));
  if (int64_t alignment = alignmentOf(base); alignment != kDefaultAlignment)
    described.set(kAlignAttr, builder.getI64IntegerAttr(alignment));
  if (placeInConcatenation(base))
    describePart(base, described);
  return described;
}

void Isolation::addArgument(Value base) {
  mapping.map(base,
              function.front().addArgument(base.getType(), base.getLoc()));
  NamedAttrList described = describeStorage(base);
  auto type = cast<ShapedType>(base.getType());
  SmallVector<Attribute> names;
  for (auto [axis, size] : llvm::enumerate(sizesOf(base))) {
    std::string name;
    if (type.isDynamicDim(axis)) {
      if (!llvm::is_contained(extents, size))
        extents.push_back(size);
      name = "d" + std::to_string(llvm::find(extents, size) - extents.begin());
      auto [min, max] = size.range(ranges);
      // What an unbounded extent leads to is as good as unbounded.
      if (max < kMaxExtent / 1024)
        bounds[name] = {std::max<int64_t>(min, 0), max};
      int64_t multiple = hasMultiples ? kLargestMultiple : 1;
      while (!size.isMultipleOf(multiple))
        multiple /= 2;
      if (multiple > 1)
        multiples.set(name, builder.getI64IntegerAttr(multiple));
    }
    names.push_back(builder.getStringAttr(name));
  }
  if (!type.hasStaticShape())
    described.set(kDimsAttr, builder.getArrayAttr(names));
  if (stages.at(base) != Stage::Call)
    described.set(kWeightAttr, builder.getUnitAttr());
  attributes.push_back(described.getDictionary(base.getContext()));
}

static std::string keyOf(func::FuncOp function, const DimBounds &bounds) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  function.print(stream, OpPrintingFlags()
                             .useLocalScope()
                             .enableDebugInfo(false)
                             .printGenericOpForm(false));
  for (const auto &[name, range] : bounds)
    stream << llvm::formatv(" {0}={1}:{2}", name, range.min, range.max);
  SmallVector<StringRef> words;
  llvm::SplitString(text, words);
  return llvm::join(words, " ");
}

/// How far the requirements are from holding at `sizes`.
static double shortfall(ArrayRef<Constraints::Bound> requirements,
                        ArrayRef<int64_t> sizes) {
  double sum = 0;
  for (const Constraints::Bound &bound : requirements) {
    int64_t value = bound.value.evaluate(sizes);
    sum += std::abs(double(value) -
                    std::clamp(value, bound.range.min, bound.range.max));
  }
  return sum;
}

/// A bounded size at its most, and the others at `free`.
static SmallVector<int64_t> sizesAt(func::FuncOp function,
                                    ArrayRef<Interval> ranges, int64_t free) {
  SmallVector<int64_t> sizes;
  for (auto [range, multiple] : llvm::zip_equal(ranges, multiplesOf(function)))
    sizes.push_back(range.max < kMaxExtent
                        ? llvm::alignDown(range.max, multiple)
                        : llvm::alignTo(std::max(range.min, free), multiple));
  return sizes;
}

/// Attention's work grows with its lengths, and its batch is far smaller than
/// they are. Sizes that grew alike would stop at a single tile of keys.
static void lengthenSequences(func::FuncOp function,
                              MutableArrayRef<Interval> ranges) {
  for (AttentionLike op : function.getOps<AttentionLike>())
    for (Value sequence : {op.getQuery(), op.getKey()})
      for (auto [symbol, range] : llvm::enumerate(ranges))
        if (op.reorder(sizesOf(sequence))[AttentionLike::kLength] ==
            symbolsOf(function)[symbol])
          range.min = std::clamp(kTypicalLength, range.min, range.max);
}

/// The count of packed sequences, and the width of a table of pages, do not
/// show in the result.
static void fixSequences(func::FuncOp function,
                         MutableArrayRef<Interval> ranges) {
  auto fix = [&](const Size &size, int64_t typical) {
    for (auto [symbol, range] : llvm::zip_equal(symbolsOf(function), ranges))
      if ((size == symbol || size == symbol + 1) && range.max >= kMaxSequences)
        range.max = range.min = std::max(range.min, typical);
  };
  for (AttentionLike op : function.getOps<AttentionLike>()) {
    if (Value offsets = op.getCuSeqlensQ())
      fix(sizesOf(offsets).front(), kTypicalSequences);
    if (Value table = op.getBlockTable())
      fix(sizesOf(table).back(),
          llvm::divideCeil(
              kTypicalLength,
              *op.reorder(sizesOf(op.getKey()))[AttentionLike::kLength]
                   .constant()));
  }
}

static void fixDepths(func::FuncOp function, MutableArrayRef<Interval> ranges) {
  for (MatmulOp op : function.getOps<MatmulOp>())
    for (auto [symbol, range] : llvm::zip_equal(symbolsOf(function), ranges))
      if (sizesOf(op.getA())[op.getAAxes().second] == symbol &&
          range.max >= kMaxExtent)
        range.max = range.min = std::max(range.min, kTypicalDepth);
}

/// Legal sizes that make a result as near to usual as can be, if there are any.
static std::optional<SmallVector<int64_t>>
typicalSizesOf(func::FuncOp function) {
  SmallVector<Interval> ranges = tile::symbolRanges(function);
  lengthenSequences(function, ranges);
  fixSequences(function, ranges);
  fixDepths(function, ranges);
  Size elements =
      product(sizesOf(function.front().getTerminator()->getOperand(0)));
  // A step of decoding has a small result, however much it reads.
  for (AttentionLike op : function.getOps<AttentionLike>())
    elements += product(sizesOf(op.getKey()));
  std::vector<Constraints::Bound> requirements = requirementsOf(function);
  std::optional<SmallVector<int64_t>> chosen;
  for (int64_t free = 1; free <= kLargestTypical; free *= 2) {
    SmallVector<int64_t> sizes = sizesAt(function, ranges, free);
    // A tensor that is cropped to the result's size may have to be larger.
    for (auto [index, range] : llvm::enumerate(ranges)) {
      SmallVector<int64_t> larger = sizes;
      while (range.max >= kMaxExtent &&
             (larger[index] *= 2) <= kLargestTypical &&
             shortfall(requirements, larger) < shortfall(requirements, sizes))
        sizes = larger;
    }
    if (shortfall(requirements, sizes) == 0 &&
        (!chosen || elements.evaluate(sizes) <= kTypicalElements))
      chosen = sizes;
  }
  return chosen;
}

/// A problem with its module and its key, and the bounds that the key names.
static std::pair<Problem, DimBounds> copyOut(const Fusion &fusion,
                                             const Stages &stages) {
  Location loc = fusion.op->getLoc();
  Problem problem{ModuleOp::create(loc)};
  auto builder = OpBuilder::atBlockEnd(problem.module->getBody());
  auto function = func::FuncOp::create(builder, loc, "main",
                                       builder.getFunctionType({}, {}));
  DimBounds bounds = Isolation(fusion, stages, function).bounds;
  problem.key = keyOf(function, bounds);
  return {std::move(problem), std::move(bounds)};
}

Problem Problem::isolate(const Fusion &fusion) {
  auto [problem, bounds] = copyOut(fusion, stagesOf(*fusion.op->getBlock()));
  auto function = cast<func::FuncOp>(problem.module->getBody()->front());
  // This cannot fail: the op passed the same checks where it was, on narrower
  // ranges.
  (void)bindSizes(function, bounds);
  std::optional<SmallVector<int64_t>> sizes = typicalSizesOf(function);
  // Only the whole program may know how an epilogue's sizes go with the op's.
  if (size_t gates = bool(gateOf(fusion.op));
      !sizes && fusion.epilogue.size() > gates)
    return isolate(
        {fusion.op,
         llvm::to_vector(ArrayRef(fusion.epilogue).take_front(gates)),
         fusion.first, fusion.prologue});
  problem.typicalSizes =
      sizes ? *sizes
            : sizesAt(function, tile::symbolRanges(function), kLastResortSize);
  return std::move(problem);
}

/// Whether Winograd could take `op`, but a tenth of its constant filter is
/// zeros, as after masking or pruning. The inputs under those taps would reach
/// the outputs through rounding.
static bool hasSparseFilter(Operation *op) {
  auto conv = dyn_cast<ConvLike>(op);
  if (!conv || llvm::errorToBool(checkArrangement(
                   conv, Config().set(Key::Winograd, Winograd::Shared))))
    return false;
  Operation *filter = storageOf(op->getOperand(1)).base.getDefiningOp();
  if (!isConstantTensor(filter))
    return false;
  SharedBytes bytes = bytesOfConstant(filter);
  size_t count = bytes->size() / sizeof(float), zeros = 0;
  for (size_t tap : llvm::seq(count))
    zeros +=
        llvm::support::endian::read32le(bytes->data() + tap * sizeof(float))
            << 1 ==
        0;
  return 10 * zeros >= count;
}

FailureOr<size_t> ProblemSet::add(const Fusion &fusion) {
  FailureOr<Config> pins = pinsOf(fusion, options.pins);
  if (failed(pins))
    return failure();
  if (!pins->has(Key::Winograd) && !keepsDefault(Key::Winograd, *pins) &&
      hasSparseFilter(fusion.op))
    pins->set(Key::Winograd, Winograd::Off);
  if (body != fusion.op->getBlock()) {
    body = fusion.op->getBlock();
    stages = stagesOf(*body);
    sizes.emplace(body);
  }

  // A repeated layer is known by its key, with no need to bind its sizes.
  std::string pinned = pins->str(),
              key = copyOut(fusion, stages).first.key + pinned;
  if (!places.contains(key)) {
    Problem problem = Problem::isolate(fusion);
    problem.pins = *pins;
    problem.workspaceLimit = options.workspaceLimit;
    problem.uses = 0;
    // Its key is another if the problem has left the epilogue out.
    auto [entry, isNew] =
        places.try_emplace(problem.key + pinned, problems.size());
    if (isNew)
      problems.push_back(std::move(problem));
    places.try_emplace(key, size_t(entry->second));
  }
  size_t place = places.at(key);
  ++problems[place].uses;
  return place;
}

Operation *Problem::op() const {
  auto function = cast<func::FuncOp>(module.get().getBody()->front());
  return llvm::to_vector(function.getOps<TunableOp>()).back();
}

FailureOr<Config> convopt::pinsOf(const Fusion &fusion, const Config &pins) {
  TunableOp op = fusion.op;
  Config pinned = op.getConfig().value_or(Config());
  for (Key key : allKeys()) {
    if (!applies(key, op) && pinned.has(key))
      return errorAt(op, "{0} has no {1}; take it out of the config",
                     op->getName(), nameOf(key));
    if (!applies(key, op) || !pins.has(key))
      continue;
    if (pinned.has(key) && pinned[key] != pins[key])
      return errorAt(
          op, "the op's config and the pins disagree on {0}; drop one of them",
          nameOf(key));
    pinned.set(key, pins[key]);
  }
  return pinned;
}
