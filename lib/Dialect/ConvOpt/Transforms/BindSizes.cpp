// Gives each independent `?` extent of a function's arguments a symbol. Every
// other extent then follows from those, as a Size.
//
//   (%a: tensor<?x?x8xf32>, %b: tensor<?x8x4xf32>)   matmul ties the batches
//   => %a {convopt.sizes = <s0, s1, 8>}, %b {convopt.sizes = <s0, 8, 4>}
//
// Extents are tied by a shared name in `convopt.dims`, or by an op that forces
// them equal. What cannot be settled by substitution, such as a window having
// to fit its image, is left on the function as a requirement to check at run
// time, and so is each cf.assert. Expects fused elementwise ops.

#include "convopt/Dialect/ConvOpt/Assertions.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/Statistic.h"

#include <numeric>

#define DEBUG_TYPE "convopt-bind-sizes"
ALWAYS_ENABLED_STATISTIC(functionsBound, "Functions whose sizes were bound");

namespace convopt {
#define GEN_PASS_DEF_BINDSIZESPASS
#include "convopt/Dialect/ConvOpt/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// What `op` needs of extents, its result's declared ones included.
static FailureOr<Constraints> constraintsOf(Operation *op) {
  Constraints constraints;
  if (failed(checkViewOp(op, constraints)))
    return failure();
  auto sized = dyn_cast<SizedOp>(op);
  if (!sized && !isViewOp(op))
    return constraints;
  if (sized)
    sized.constrainSizes(constraints);
  Value result = op->getResult(0);
  SmallVector<Size> inferred =
      sized ? sized.inferSizes() : storageOf(result).sizes;
  for (auto [size, declared] :
       llvm::zip_equal(inferred, cast<ShapedType>(result.getType()).getShape()))
    if (ShapedType::isStatic(declared))
      constraints.ties.push_back(
          {size, declared, "an extent of the result", "its declared size"});
  return constraints;
}

namespace {
class Binding {
public:
  explicit Binding(func::FuncOp function) : function(function) {}
  LogicalResult run(const DimBounds &bounds, DimBounds *unused);

private:
  void nameExtents();
  void publish();
  void substitute(ArrayRef<Size> values);
  bool solve(const Size &unknown, const Size &value);
  LogicalResult addOwnBounds(DimBounds &bounds);
  LogicalResult applyBounds(DimBounds bounds, DimBounds *unused);
  LogicalResult applyMultiples();

  func::FuncOp function;
  std::vector<SmallVector<Size>> arguments;
  /// Each name, in order of first appearance, and what it stands for.
  SmallVector<std::pair<std::string, Size>, 0> names;
};
} // namespace

void Binding::nameExtents() {
  for (BlockArgument argument : function.getArguments()) {
    auto given = function.getArgAttrOfType<ArrayAttr>(argument.getArgNumber(),
                                                      kDimsAttr);
    SmallVector<Size> &sizes = arguments.emplace_back();
    for (auto [axis, extent] :
         llvm::enumerate(cast<ShapedType>(argument.getType()).getShape())) {
      if (ShapedType::isStatic(extent)) {
        sizes.push_back(extent);
        continue;
      }
      std::string name = given ? cast<StringAttr>(given[axis]).str() : "";
      if (name.empty())
        name = llvm::formatv("arg{0}_{1}", argument.getArgNumber(), axis);
      size_t index =
          llvm::find_if(names,
                        [&](auto &known) { return known.first == name; }) -
          names.begin();
      if (index == names.size())
        names.emplace_back(name, Size::symbol(index));
      sizes.push_back(Size::symbol(index));
    }
  }
  publish();
}

void Binding::publish() {
  for (auto [index, sizes] : llvm::enumerate(arguments))
    if (!cast<ShapedType>(function.getArgumentTypes()[index]).hasStaticShape())
      function.setArgAttr(index, kSizesAttr,
                          tile::SizesAttr::get(function.getContext(), sizes));
}

void Binding::substitute(ArrayRef<Size> values) {
  for (SmallVector<Size> &sizes : arguments)
    for (Size &size : sizes)
      size = size.substitute(values);
  for (auto &[name, size] : names)
    size = size.substitute(values);
  publish();
}

/// Eliminates `unknown`, if it is a symbol that `value` does not hold.
bool Binding::solve(const Size &unknown, const Size &value) {
  std::optional<unsigned> symbol = unknown.asSymbol();
  if (!symbol || value.asSymbol() > symbol)
    return false;
  auto values = llvm::map_to_vector(llvm::seq(*symbol), Size::symbol);
  values.push_back(0);
  if (value.substitute(values) != value)
    return false;
  values.back() = value;
  substitute(values);
  return true;
}

/// Adds the function's own bounds, for the names that `bounds` lacks.
LogicalResult Binding::addOwnBounds(DimBounds &bounds) {
  auto own = function->getAttrOfType<DictionaryAttr>(kBoundsAttr);
  for (NamedAttribute bound :
       own ? own.getValue() : ArrayRef<NamedAttribute>()) {
    StringRef name = bound.getName();
    if (!llvm::is_contained(llvm::make_first_range(names), name))
      return errorAt(function,
                     "{0} bounds '{1}', but no '?' extent has that name; name "
                     "one with {2}",
                     kBoundsAttr, name, kDimsAttr);
    auto ends =
        cast<ArrayAttr>(bound.getValue()).getAsValueRange<IntegerAttr>();
    bounds.try_emplace(name.str(),
                       Interval{(*ends.begin()).getSExtValue(),
                                (*std::next(ends.begin())).getSExtValue()});
  }
  return success();
}

/// Numbers the symbols that are left from zero, and gives them names and
/// ranges.
LogicalResult Binding::applyBounds(DimBounds bounds, DimBounds *unused) {
  if (failed(addOwnBounds(bounds)))
    return failure();
  SmallVector<Size> numbers;
  SmallVector<StringRef> symbols;
  for (auto [index, entry] : llvm::enumerate(names)) {
    numbers.push_back(Size::symbol(symbols.size()));
    if (entry.second.asSymbol() == index)
      symbols.push_back(entry.first);
  }
  if (symbols.size() > tile::kMaxSymbols)
    return errorAt(
        function,
        "the function has {0} independent '?' extents, but the limit is "
        "{1}; tie some with {2}",
        symbols.size(), tile::kMaxSymbols, kDimsAttr);
  substitute(numbers);
  function->setAttr(kSymbolsAttr, Builder(function).getStrArrayAttr(symbols));

  SmallVector<Interval> ranges(symbols.size(), {0, kMaxExtent});
  std::vector<Constraints::Bound> given;
  for (const auto &[name, size] : names) {
    auto bound = bounds.find(name);
    if (bound == bounds.end())
      continue;
    if (unused)
      unused->erase(name);
    given.push_back({size, bound->second, "the extent " + name});
    if (std::optional<unsigned> symbol = size.asSymbol()) {
      Interval both = {std::max(ranges[*symbol].min, bound->second.min),
                       std::min(ranges[*symbol].max, bound->second.max)};
      ranges[*symbol] = both.min <= both.max ? both : ranges[*symbol];
    }
  }
  tile::setSymbolRanges(function, ranges);
  return success(llvm::all_of(
      given, [&](auto &bound) { return succeeded(require(function, bound)); }));
}

/// Leaves each multiple under the name of its symbol, whose extent it is tied
/// to. That of an extent which is no symbol is only checked.
LogicalResult Binding::applyMultiples() {
  auto given = function->getAttrOfType<DictionaryAttr>(kMultiplesAttr);
  if (!given)
    return success();
  SmallVector<Interval> ranges = tile::symbolRanges(function);
  SmallVector<int64_t> multiples(ranges.size(), 1);
  for (NamedAttribute entry : given) {
    StringRef name = entry.getName();
    auto named = llvm::find_if(names, [&](auto &n) { return n.first == name; });
    if (named == names.end())
      return errorAt(function,
                     "{0} has '{1}', but no '?' extent has that name; name one "
                     "with {2}",
                     kMultiplesAttr, name, kDimsAttr);
    const Size &size = named->second;
    int64_t multiple =
        cast<IntegerAttr>(entry.getValue()).getValue().getZExtValue();
    if (std::optional<unsigned> symbol = size.asSymbol()) {
      multiple = multiples[*symbol] = std::lcm(multiples[*symbol], multiple);
      if (auto [min, max] = ranges[*symbol]; max / multiple * multiple < min)
        return errorAt(function,
                       "no multiple of {0} lies from {1} to {2}; change the "
                       "bounds of '{3}', or {4}",
                       multiple, min, max, name, kMultiplesAttr);
    } else if (failed(
                   require(function, {size - size.floorDiv(multiple) * multiple,
                                      {0, 0},
                                      llvm::formatv("the extent {0} modulo {1}",
                                                    name, multiple)}))) {
      return failure();
    }
  }
  Builder builder(function);
  NamedAttrList kept;
  for (auto [name, multiple] : llvm::zip_equal(
           function->getAttrOfType<ArrayAttr>(kSymbolsAttr), multiples))
    if (multiple > 1)
      kept.set(cast<StringAttr>(name), builder.getI64IntegerAttr(multiple));
  function->setAttr(kMultiplesAttr, kept.getDictionary(builder.getContext()));
  return success();
}

LogicalResult Binding::run(const DimBounds &bounds, DimBounds *unused) {
  nameExtents();
  SizeCache sizes(&function.front());
  for (Operation &op : function.front()) {
    for (bool solved = true; solved;) {
      FailureOr<Constraints> constraints = constraintsOf(&op);
      if (failed(constraints))
        return failure();
      solved =
          llvm::any_of(constraints->ties, [&](const Constraints::Tie &tie) {
            return solve(tie.a, tie.b) || solve(tie.b, tie.a);
          });
      if (solved)
        sizes.clear();
    }
  }
  // The symbols are about to be renumbered.
  sizes.clear();
  return failure(failed(applyBounds(bounds, unused)) ||
                 failed(applyMultiples()));
}

LogicalResult convopt::requireConstraints(Operation *op) {
  FailureOr<Constraints> constraints = constraintsOf(op);
  if (failed(constraints))
    return failure();
  for (const auto &[a, b, nounA, nounB] : constraints->ties) {
    if (a.constant() && b.constant() && a != b)
      return errorAt(op, "{0} is {1}, but {2} is {3}; make them equal", nounA,
                     a, nounB, b);
    if (failed(
            require(op, {a - b,
                         {0, 0},
                         "the difference between " + nounA + " and " + nounB})))
      return failure();
  }
  return success(llvm::all_of(constraints->bounds, [&](auto &bound) {
    return succeeded(require(op, bound));
  }));
}

/// A slice that turns out to take everything would stand in fusion's way.
static void bypassWholeSlices(func::FuncOp function) {
  for (auto slice : function.getOps<tensor::ExtractSliceOp>())
    if (slice.getType() == slice.getSourceType() && slice.hasZeroOffset() &&
        slice.hasUnitStride() && sizesOf(slice) == sizesOf(slice.getSource()))
      slice.replaceAllUsesWith(slice.getSource());
}

static bool hasUnboundExtent(func::FuncOp function) {
  return llvm::any_of(function.getArguments(), [&](BlockArgument argument) {
    auto type = dyn_cast<ShapedType>(argument.getType());
    return type && !type.hasStaticShape() &&
           !(function->hasAttr(kSymbolsAttr) &&
             function.getArgAttr(argument.getArgNumber(), kSizesAttr));
  });
}

LogicalResult convopt::checkSizesBound(func::FuncOp function) {
  if (hasUnboundExtent(function) || !function.getOps<cf::AssertOp>().empty())
    return errorAt(function, "this function's sizes are not bound; run "
                             "--convopt-bind-sizes first");
  if (failed(checkSupported(function)))
    return failure();
  Constraints ignored;
  SizeCache sizes(&function.front());
  return success(llvm::all_of(function.front(), [&](Operation &op) {
    return succeeded(checkViewOp(&op, ignored));
  }));
}

LogicalResult convopt::bindSizes(func::FuncOp function, const DimBounds &bounds,
                                 DimBounds *unused) {
  ++functionsBound;
  tile::eraseDeadOps(function.front());
  FailureOr<Assertions> assertions = Assertions::take(function);
  if (failed(assertions) || failed(checkSupported(function)))
    return failure();

  if (hasUnboundExtent(function) &&
      failed(Binding(function).run(bounds, unused)))
    return failure();

  // First, since a front end's own words say best what is wrong.
  if (failed(assertions->require(function)))
    return failure();
  {
    SizeCache sizes(&function.front());
    for (Operation &op : function.front())
      if (failed(requireConstraints(&op)))
        return failure();
    bypassWholeSlices(function);
  }
  tile::eraseDeadOps(function.front());
  for (BlockArgument argument : function.getArguments())
    if (failed(require(
            function,
            {storageOf(argument).span(),
             {-INT64_MAX, kMaxElements},
             llvm::formatv("the number of elements that argument {0} spans",
                           argument.getArgNumber())})))
      return failure();
  return success();
}

namespace {
struct BindSizes : convopt::impl::BindSizesPassBase<BindSizes> {
  explicit BindSizes(DimBounds bounds = {}) : bounds(std::move(bounds)) {}

  void runOnOperation() override {
    DimBounds unused = bounds;
    for (func::FuncOp function : hostFunctionsOf(getOperation()))
      if (failed(bindSizes(function, bounds, &unused)))
        return signalPassFailure();
    if (!unused.empty()) {
      errorAt(getOperation(), "no '?' extent is named '{0}'; name one with {1}",
              unused.begin()->first, kDimsAttr);
      signalPassFailure();
    }
  }

  DimBounds bounds;
};
} // namespace

std::unique_ptr<Pass> convopt::createBindSizesPass(DimBounds bounds) {
  return std::make_unique<BindSizes>(std::move(bounds));
}
