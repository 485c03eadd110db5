// The syntax of the tile dialect's attributes and types.

#include "convopt/Dialect/Tile/Tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/InterleavedRange.h"

using namespace convopt;
using namespace convopt::tile;

namespace convopt {
static llvm::hash_code hash_value(const std::vector<Size> &sizes) {
  return llvm::hash_combine_range(sizes);
}
} // namespace convopt

#define GET_ATTRDEF_CLASSES
#include "convopt/Dialect/Tile/TileAttributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "convopt/Dialect/Tile/TileTypes.cpp.inc"

void TileDialect::registerAttributesAndTypes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "convopt/Dialect/Tile/TileAttributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "convopt/Dialect/Tile/TileTypes.cpp.inc"
      >();
}

using Delimiter = AsmParser::Delimiter;

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

/// s0, s1, ... A view's axes follow these as further symbols.
static std::vector<std::string> symbolNames() {
  std::vector<std::string> names;
  for (unsigned i : llvm::seq(kMaxSymbols))
    names.push_back("s" + std::to_string(i));
  return names;
}

static std::optional<Size> toSize(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return Size::symbol(symbol.getPosition());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::optional<Size> a = toSize(binary.getLHS()), b = toSize(binary.getRHS());
  if (!a || !b)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return *a + *b;
  if (expr.getKind() == AffineExprKind::Mul)
    return *a * *b;
  int64_t divisor = b->constant().value_or(0);
  if (divisor <= 0)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Mod)
    return *a - a->floorDiv(divisor) * divisor;
  return expr.getKind() == AffineExprKind::FloorDiv ? a->floorDiv(divisor)
                                                    : a->ceilDiv(divisor);
}

static ParseResult parseSize(AsmParser &parser, Size &result,
                             ArrayRef<std::string> names = symbolNames()) {
  SmallVector<std::pair<StringRef, AffineExpr>> symbols;
  for (auto [index, name] : llvm::enumerate(names))
    symbols.emplace_back(name, getAffineSymbolExpr(index, parser.getContext()));
  SMLoc loc = parser.getCurrentLocation();
  AffineExpr expr;
  if (parser.parseAffineExpr(symbols, expr))
    return failure();
  std::optional<Size> size = toSize(expr);
  if (!size)
    return parser.emitError(loc,
                            "a size may divide by positive constants only");
  result = *size;
  return success();
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  Size value;
  if (parser.parseLess() || parseSize(parser, value) || parser.parseGreater())
    return {};
  return get(parser.getContext(), value);
}

void SizeAttr::print(AsmPrinter &printer) const {
  printer << '<' << getValue().str() << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  SmallVector<Size> values;
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, [&] {
        return parseSize(parser, values.emplace_back());
      }))
    return {};
  return get(parser.getContext(), values);
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer.getStream() << '<' << llvm::interleaved(getValues()) << '>';
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

static constexpr Dim kPrintOrder[] = {Batch, Rows, Cols};

/// Parses a weighted sum of the axes, which are the last of `names`.
static ParseResult parseSum(AsmParser &parser, ArrayRef<std::string> names,
                            SmallVector<Size> &weights, Size &offset) {
  SMLoc loc = parser.getCurrentLocation();
  Size sum;
  if (parseSize(parser, sum, names))
    return failure();
  SmallVector<Size> point =
      llvm::map_to_vector(llvm::seq(kMaxSymbols), Size::symbol);
  point.resize(names.size());
  Size rebuilt = offset = sum.substitute(point);
  for (unsigned axis : llvm::seq<unsigned>(kMaxSymbols, names.size())) {
    point[axis] = 1;
    weights.push_back(sum.substitute(point) - offset);
    point[axis] = 0;
    rebuilt += weights.back() * Size::symbol(axis);
  }
  if (rebuilt != sum)
    return parser.emitError(loc, "expected a weighted sum of the view's axes");
  return success();
}

Attribute ViewAttr::parse(AsmParser &parser, Type) {
  View view;
  std::vector<std::string> names = symbolNames();
  if (parser.parseLess())
    return {};
  for (Dim dim : kPrintOrder) {
    auto parseAxis = [&]() -> ParseResult {
      Axis &axis = view.dims[dim].emplace_back();
      SMLoc loc = parser.getCurrentLocation();
      if (parser.parseKeywordOrString(&axis.name) || parser.parseEqual())
        return failure();
      if (llvm::is_contained(names, axis.name))
        return parser.emitError(loc, "the name '") << axis.name << "' is taken";
      names.push_back(axis.name);
      return parseSize(parser, axis.extent);
    };
    if (parser.parseCommaSeparatedList(Delimiter::Square, parseAxis) ||
        (dim == Cols ? parser.parseArrow() : parser.parseComma()))
      return {};
  }
  auto axes =
      llvm::concat<Axis>(view.dims[Batch], view.dims[Rows], view.dims[Cols]);

  SmallVector<Size> strides;
  if (parseSum(parser, names, strides, view.offset))
    return {};
  for (auto [axis, stride] : llvm::zip(axes, strides))
    axis.stride = stride;

  while (succeeded(parser.parseOptionalComma())) {
    SMLoc loc = parser.getCurrentLocation();
    SmallVector<Size> weights;
    Size offset, extent;
    if (parseSum(parser, names, weights, offset) || parser.parseKeyword("in") ||
        parseSize(parser, extent))
      return {};
    unsigned guard = view.addGuard(offset, extent);
    for (auto [axis, weight] : llvm::zip(axes, weights)) {
      if (!weight.constant()) {
        parser.emitError(loc, "a guard's weights must be constants");
        return {};
      }
      axis.setWeight(guard, *weight.constant());
    }
  }
  return parser.parseGreater() ? Attribute() : get(parser.getContext(), view);
}

void ViewAttr::print(AsmPrinter &printer) const {
  const View &view = getValue();
  raw_ostream &os = printer.getStream();
  std::vector<std::string> names = symbolNames();
  Size address = view.offset;
  auto sums = llvm::map_to_vector(
      view.guards, [](const Guard &guard) { return guard.offset; });

  os << '<';
  for (Dim dim : kPrintOrder) {
    os << '[';
    llvm::interleaveComma(view.dims[dim], os, [&](const Axis &axis) {
      os << axis.name << " = " << axis.extent;
      Size symbol = Size::symbol(names.size());
      names.push_back(axis.name);
      address += axis.stride * symbol;
      for (auto [guard, sum] : llvm::enumerate(sums))
        sum += symbol * axis.weight(guard);
    });
    os << (dim == Cols ? "] -> " : "], ");
  }
  os << address.str(names);
  for (auto [guard, sum] : llvm::zip_equal(view.guards, sums))
    os << ", " << sum.str(names) << " in " << guard.extent;
  os << '>';
}

//===----------------------------------------------------------------------===//
// Layouts and configurations
//===----------------------------------------------------------------------===//

static ParseResult parseBases(AsmParser &parser, StringRef name,
                              SmallVectorImpl<Coord> &bases) {
  return failure(parser.parseKeyword(name) || parser.parseEqual() ||
                 parser.parseCommaSeparatedList(Delimiter::Square, [&] {
                   Coord &basis = bases.emplace_back();
                   return failure(parser.parseLSquare() ||
                                  parser.parseInteger(basis[Rows]) ||
                                  parser.parseComma() ||
                                  parser.parseInteger(basis[Cols]) ||
                                  parser.parseRSquare());
                 }));
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  Layout layout;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess() || parseBases(parser, "registers", layout.registers) ||
      parser.parseComma() || parseBases(parser, "lanes", layout.lanes) ||
      parser.parseComma() || parseBases(parser, "warps", layout.warps) ||
      parser.parseGreater())
    return {};
  if (Error error = layout.verify({1, 1})) {
    parser.emitError(loc, llvm::toString(std::move(error)));
    return {};
  }
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  auto printBases = [&](StringRef prefix, ArrayRef<Coord> bases) {
    printer << prefix << " = [";
    llvm::interleaveComma(bases, printer, [&](Coord basis) {
      printer << '[' << basis[Rows] << ", " << basis[Cols] << ']';
    });
    printer << ']';
  };
  printBases("<registers", getValue().registers);
  printBases(", lanes", getValue().lanes);
  printBases(", warps", getValue().warps);
  printer << '>';
}

Attribute ConfigAttr::parse(AsmParser &parser, Type) {
  Config config;
  auto parseEntry = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef key, word;
    int64_t number = 0;
    if (parser.parseKeyword(&key) || parser.parseEqual() ||
        (parser.parseOptionalKeyword(&word) && parser.parseInteger(number)))
      return failure();
    if (Error error =
            config.set(key, word.empty() ? std::to_string(number) : word.str()))
      return parser.emitError(loc, llvm::toString(std::move(error)));
    return success();
  };
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, parseEntry))
    return {};
  return get(parser.getContext(), config);
}

void ConfigAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getValue().entries(), printer, [&](const auto &entry) {
    printer << entry.first << " = " << entry.second;
  });
  printer << '>';
}

//===----------------------------------------------------------------------===//
// Shared buffers
//===----------------------------------------------------------------------===//

SharedLayout SharedType::getLayout() const {
  return {{getRows(), getCols()},
          bytesOf(getElementType()),
          getContiguous(),
          {getSwizzleBits(), getSwizzleFrom(), getSwizzleTo()},
          getPitch()};
}

Type SharedType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  StringRef contiguous;
  Swizzle swizzle;
  if (parser.parseLess() ||
      parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseComma() ||
      parser.parseKeyword(&contiguous))
    return {};
  int pitch = 0;
  if (succeeded(parser.parseOptionalComma()) &&
      (succeeded(parser.parseOptionalKeyword("pitch"))
           ? failed(parser.parseInteger(pitch))
           : parser.parseKeyword("swizzle") || parser.parseLSquare() ||
                 parser.parseInteger(swizzle.bits) || parser.parseComma() ||
                 parser.parseInteger(swizzle.from) || parser.parseComma() ||
                 parser.parseInteger(swizzle.to) || parser.parseRSquare()))
    return {};
  if (parser.parseGreater())
    return {};

  auto refuse = [&](StringRef why) {
    parser.emitError(loc, why);
    return Type();
  };
  if (shape.size() != 3 ||
      !llvm::all_of(shape,
                    [](int64_t n) { return n > 0 && n <= kMaxTileExtent; }) ||
      shape[0] > 8)
    return refuse("expected 1 to 8 slots, and 1 to 4096 rows and columns");
  if (!element.isIntOrFloat() ||
      !llvm::is_contained({1, 2, 4}, bytesOf(element)))
    return refuse("expected an element of 1, 2 or 4 bytes");
  if (contiguous != "rows" && contiguous != "cols")
    return refuse("expected 'rows' or 'cols'");
  SharedLayout layout{{int(shape[1]), int(shape[2])},
                      bytesOf(element),
                      contiguous == "rows" ? Rows : Cols,
                      swizzle,
                      pitch};
  if (!layout.isValid())
    return refuse(
        pitch ? "the pitch must hold a line"
              : "the swizzle must move whole 16-byte chunks within a panel");
  return get(shape[0], element, layout);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << '<' << getSlots() << 'x' << getRows() << 'x' << getCols() << 'x'
          << getElementType()
          << (getContiguous() == Rows ? ", rows" : ", cols");
  if (getPitch())
    printer << ", pitch " << getPitch();
  if (getSwizzleBits())
    printer << ", swizzle [" << getSwizzleBits() << ", " << getSwizzleFrom()
            << ", " << getSwizzleTo() << ']';
  printer << '>';
}
