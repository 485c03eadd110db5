#include "Variants.h"

#include "convopt/Dialect/ConvOpt/Assertions.h"
#include "convopt/Dialect/ConvOpt/Passes.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace convopt;

constexpr size_t kMaxVariants = 64;
/// Results of up to so many elements get kernels of their own: they come to a
/// few tiles, and to less than a wave of large ones.
constexpr int64_t kSmallResults[] = {1 << 16, 1 << 20};
/// A size that must be larger to fill those has slices too thin to matter.
constexpr int64_t kLargestDefaultCut = 1024;
/// The most queries of a step of decoding, speculative or not.
constexpr int64_t kMostDecodedQueries = 16;

namespace {
struct Part {
  DimBounds bounds;
  /// For the names of its kernels: ".n.to8".
  std::string suffix;
  /// In place of the function's own kMultiplesAttr.
  DictionaryAttr multiples;
};

struct SplitModule {
  /// Has its sizes bound.
  OwningOpRef<ModuleOp> module;
  /// What to compile it with.
  CompileOptions options;
  /// The function that each copy stands for.
  llvm::StringMap<std::string> originals;
};
} // namespace

static std::string suffixOf(StringRef size, int64_t top) {
  return llvm::formatv(".{0}.to{1}", size, top);
}

/// Every combination of parts of the ranges that `function` has, which are all
/// but the `unused`.
static FailureOr<std::vector<Part>> partsOf(func::FuncOp function,
                                            const CompileOptions &options,
                                            const DimBounds &unused) {
  std::vector<Part> parts = {{options.dims}};
  for (const auto &[name, tops] : options.tunedSizes) {
    if (unused.contains(name))
      continue;
    if (parts.size() * tops.size() > kMaxVariants)
      return errorAt(function,
                     "the tuned sizes make at least {0} combinations, but the "
                     "limit is {1}; give --dim fewer",
                     parts.size() * tops.size(), kMaxVariants);
    for (const Part &whole : std::exchange(parts, {})) {
      int64_t bottom = whole.bounds.at(name).min;
      for (int64_t top : tops) {
        Part &part = parts.emplace_back(whole);
        part.bounds[name] = {std::exchange(bottom, top + 1), top};
        part.suffix += suffixOf(name, top);
      }
    }
  }
  return parts;
}

namespace {
/// Where to cut the range of an unbounded symbol: the parts' tops, rising.
struct Cuts {
  unsigned symbol;
  SmallVector<int64_t, 2> tops;
};
} // namespace

/// Where the results become small, if they grow with just one symbol.
static std::optional<Cuts> cutsForResults(func::FuncOp bound) {
  Size elements = 0;
  for (Value result : bound.front().getTerminator()->getOperands())
    elements += product(sizesOf(result));
  SmallVector<Interval> ranges = tile::symbolRanges(bound);
  auto used = llvm::filter_to_vector(
      llvm::seq<unsigned>(ranges.size()), [&](unsigned symbol) {
        auto others = llvm::map_to_vector(llvm::seq(symbol), Size::symbol);
        others.push_back(0);
        return elements.substitute(others) != elements;
      });
  if (used.size() != 1 || ranges[used.front()].max < kMaxExtent)
    return std::nullopt;

  Cuts cuts = {used.front()};
  for (int64_t most : kSmallResults) {
    int64_t top = 0;
    for (int64_t next = 1;
         top <= kLargestDefaultCut &&
         elements.evaluate(SmallVector<int64_t>(ranges.size(), next)) <= most;
         next *= 2)
      top = next;
    if (top > 0 && top <= kLargestDefaultCut)
      cuts.tops.push_back(top);
  }
  return cuts;
}

/// Decoding and prefill want other tiles, whatever the batch.
static std::optional<Cuts> cutsForQueries(func::FuncOp bound) {
  for (AttentionOp op : bound.getOps<AttentionOp>())
    for (auto [symbol, range] : llvm::enumerate(tile::symbolRanges(bound)))
      if (range.max >= kMaxExtent &&
          op.reorder(sizesOf(op.getQuery()))[AttentionOp::kLength] ==
              symbolsOf(bound)[symbol])
        return Cuts{unsigned(symbol), {kMostDecodedQueries}};
  return std::nullopt;
}

/// With no sizes to tune for, a kernel that suits large results would leave
/// most multiprocessors idle on small ones. So those get parts of their own.
static std::vector<Part> defaultParts(func::FuncOp bound,
                                      const DimBounds &dims) {
  std::optional<Cuts> cuts = cutsForResults(bound);
  if (!cuts)
    cuts = cutsForQueries(bound);
  if (!cuts)
    return {{dims}};
  unsigned symbol = cuts->symbol;
  std::string name =
      cast<StringAttr>(bound->getAttrOfType<ArrayAttr>(kSymbolsAttr)[symbol])
          .str();
  SmallVector<Interval> ranges = tile::symbolRanges(bound);
  Interval rest = ranges[symbol];
  auto canOccur = [&](Interval part) {
    ranges[symbol] = part;
    return part.min <= part.max &&
           llvm::all_of(requirementsOf(bound), [&](const auto &needed) {
             Interval values = needed.value.range(ranges);
             return values.min <= needed.range.max &&
                    values.max >= needed.range.min;
           });
  };

  std::vector<Part> parts;
  auto add = [&](Interval range, std::string suffix) {
    parts.push_back({dims, std::move(suffix)});
    parts.back().bounds[name] = range;
  };
  for (int64_t top : cuts->tops)
    if (canOccur({rest.min, top}) && canOccur({top + 1, rest.max}))
      add({std::exchange(rest.min, top + 1), top}, suffixOf(name, top));
  add(rest, "");
  return parts;
}

/// The multiples that make whole vectors of the lines of every matmul's
/// operands and result, by symbol; 1 where nothing is to be gained.
static SmallVector<int64_t> aligningMultiples(func::FuncOp bound) {
  SmallVector<Size> symbols = symbolsOf(bound);
  SmallVector<int64_t> multiples(symbols.size(), 1);
  SizeCache sizes(&bound.front());
  for (MatmulOp op : bound.getOps<MatmulOp>()) {
    for (Value matrix : {Value(op.getA()), Value(op.getB()), Value(op)}) {
      Storage storage = storageOf(matrix);
      int64_t vector = 8 * kDefaultAlignment /
                       getElementTypeOrSelf(matrix).getIntOrFloatBitWidth();
      for (const Size &stride : ArrayRef(storage.strides).take_back(2))
        for (auto [symbol, multiple] : llvm::zip_equal(symbols, multiples))
          if (stride == symbol && !symbol.isMultipleOf(vector))
            multiple = std::max(multiple, vector);
    }
  }
  return multiples;
}

/// Lines of `?` length could start anywhere, which rules out TMA and wide
/// copies. Mostly they are aligned after all, so each part gets a twin for
/// that case, ahead of it.
static std::vector<Part> withAlignedTwins(func::FuncOp bound,
                                          ArrayRef<Part> parts) {
  SmallVector<int64_t> wanted = aligningMultiples(bound),
                       promised = multiplesOf(bound);
  SmallVector<Interval> ranges = tile::symbolRanges(bound);
  Builder builder(bound);
  std::vector<Part> all;
  for (const Part &part : parts) {
    NamedAttrList multiples(
        bound->getAttrOfType<DictionaryAttr>(kMultiplesAttr));
    bool gains = false;
    for (auto [symbol, multiple] : llvm::enumerate(wanted)) {
      auto name = cast<StringAttr>(
          bound->getAttrOfType<ArrayAttr>(kSymbolsAttr)[symbol]);
      auto own = part.bounds.find(name.str());
      auto [min, max] = own == part.bounds.end() ? ranges[symbol] : own->second;
      int64_t both = std::lcm(multiple, promised[symbol]);
      if (multiple == 1 || max / both * both < std::max<int64_t>(min, 1))
        continue;
      multiples.set(name, builder.getI64IntegerAttr(both));
      gains = true;
    }
    if (gains)
      all.push_back({part.bounds, part.suffix + ".aligned",
                     multiples.getDictionary(bound.getContext())});
    all.push_back(part);
  }
  return all;
}

/// A pinned tile leaves nothing for a default variant to differ in.
static bool mayHaveVariants(ModuleOp module, const CompileOptions &options) {
  auto isDynamic = [](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped && !shaped.hasStaticShape();
  };
  return !options.tunedSizes.empty() ||
         (!options.pins.has(Key::TileM) &&
          llvm::any_of(hostFunctionsOf(module), [&](func::FuncOp function) {
            return function.isPublic() &&
                   llvm::any_of(function.getArgumentTypes(), isDynamic);
          }));
}

static FailureOr<SplitModule> splitIntoVariants(ModuleOp module,
                                                const CompileOptions &options) {
  module.getContext()->loadDialect<ConvOptDialect>();
  SplitModule split{module.clone(), options};
  SymbolTable symbols(*split.module);
  for (func::FuncOp function : hostFunctionsOf(*split.module)) {
    if (!function.isPublic())
      continue;
    // One that is bound already has its ranges, and cannot be given others.
    if (function->hasAttr(kSymbolsAttr) && options.tunedSizes.empty()) {
      split.originals[function.getName()] = function.getName();
      continue;
    }
    fuseElementwise(function);
    OwningOpRef<func::FuncOp> whole = function.clone();
    DimBounds unused = options.dims;
    if (failed(bindSizes(*whole, options.dims, &unused)))
      return failure();
    FailureOr<std::vector<Part>> parts =
        options.tunedSizes.empty() ? defaultParts(*whole, options.dims)
                                   : partsOf(function, options, unused);
    if (failed(parts))
      return failure();
    std::string name = function.getName().str();
    symbols.remove(function);
    std::vector<SmallVector<Interval>> ranges;
    for (const Part &part : withAlignedTwins(*whole, *parts)) {
      func::FuncOp copy = function.clone();
      if (part.multiples)
        copy->setAttr(kMultiplesAttr, part.multiples);
      copy.setName(name + part.suffix);
      split.originals[symbols.insert(copy, function->getIterator())] = name;
      Assertions::inherit(copy, *whole);
      // The bounds that no function takes are left for the compiler to refuse.
      if (failed(bindSizes(copy, part.bounds, &split.options.dims)))
        return failure();
      if (part.multiples)
        continue;
      if (llvm::is_contained(ranges, tile::symbolRanges(copy)))
        return errorAt(
            function,
            "--dim lists sizes for an extent that follows from others; "
            "list them for one of those");
      ranges.push_back(tile::symbolRanges(copy));
    }
    function.erase();
  }
  return split;
}

FailureOr<Program> convopt::compileVariants(ModuleOp module,
                                            const CompileOptions &options) {
  if (!mayHaveVariants(module, options))
    return compileImported(module, options);
  FailureOr<SplitModule> split = splitIntoVariants(module, options);
  if (failed(split))
    return failure();
  FailureOr<Program> program = compileImported(*split->module, split->options);
  if (succeeded(program))
    joinVariants(*program, split->originals);
  return program;
}

FailureOr<std::vector<Problem>>
convopt::findProblemsOfVariants(ModuleOp module,
                                const CompileOptions &options) {
  if (!mayHaveVariants(module, options))
    return findImportedProblems(module, options);
  FailureOr<SplitModule> split = splitIntoVariants(module, options);
  if (failed(split))
    return failure();
  return findImportedProblems(*split->module, split->options);
}
