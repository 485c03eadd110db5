#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Dialect/Tile/Kernel.h"
#include "convopt/Schedule/Description.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

#include "convopt/Dialect/Tile/TileInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "convopt/Dialect/Tile/TileOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

static Coord shapeOfType(Type type) {
  ArrayRef<int64_t> shape = cast<RankedTensorType>(type).getShape();
  return {int(shape[Rows]), int(shape[Cols])};
}

static Attribute encodingOf(Value tile) {
  return cast<RankedTensorType>(tile.getType()).getEncoding();
}

bool tile::isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() != 2 ||
      !tensor.getElementType().isIntOrFloat() ||
      !llvm::all_of(tensor.getShape(),
                    [](int64_t n) { return n > 0 && n <= kMaxTileExtent; }))
    return false;
  if (!tensor.getEncoding())
    return true;
  auto layout = dyn_cast<LayoutAttr>(tensor.getEncoding());
  return layout &&
         !llvm::errorToBool(layout.getValue().verify(shapeOfType(type)));
}

RankedTensorType tile::tileType(Coord shape, Type element, Attribute layout) {
  return RankedTensorType::get({shape[Rows], shape[Cols]}, element, layout);
}

Coord tile::shapeOf(Value tile) { return shapeOfType(tile.getType()); }

bool tile::hasLayout(Value tile) { return bool(encodingOf(tile)); }

Layout tile::layoutOf(Value tile) {
  return cast<LayoutAttr>(encodingOf(tile)).getValue().within(shapeOf(tile));
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

int tile::vectorWidth(GlobalAccess access, Dim dim) {
  if (access.getEnd() && access.getStep().value_or(Rows) == dim)
    return 1;
  GlobalType pointer = access.getTensor().getType();
  int bytes =
      std::min<int>(pointer.getAlignment(), configOf(access)[Key::VectorBytes]);
  return access.getView().vectorWidth(
      dim, bytes / bytesOf(pointer.getElementType()));
}

Layout tile::coalescedLayout(GlobalAccess access, Coord shape) {
  Dim dim = access.getView().closestDim();
  int line =
      kLineBytes / bytesOf(access.getTensor().getType().getElementType());
  return Layout::coalesced(shape, dim, vectorWidth(access, dim),
                           configOf(access).warps(), line);
}

static LogicalResult verifyAccess(GlobalAccess access, Type element) {
  GlobalType pointer = access.getTensor().getType();
  if (pointer.getElementType() != element)
    return access.emitOpError("moves ")
           << element << ", but the tensor holds " << pointer.getElementType();
  if (const View &view = access.getView();
      access.getEnd() && access.getStep() &&
      (view.dims[*access.getStep()].size() != 1 || !view.guards.empty()))
    return access.emitOpError(
        "needs one axis along its step, and no guards, to have an end");
  if (!llvm::isPowerOf2_32(pointer.getAlignment()))
    return access.emitOpError("needs an alignment that is a power of two");
  return success();
}

LogicalResult LoadOp::verify() {
  // Copies into shared memory can fill only with zeros.
  if (getFill() &&
      (!isa<FloatType>(getType().getElementType()) ||
       llvm::any_of((*this)->getUsers(), llvm::IsaPred<DotOp, UnfoldOp>)))
    return emitOpError(
        "can fill only floats that are neither multiplied nor unfolded");
  return verifyAccess(*this, getType().getElementType());
}

LogicalResult IndexedLoadOp::verify() {
  auto isIndices = [&](Type type) {
    return llvm::any_of(ArrayRef({32, 64}), [&](int bits) {
      return type == getType().clone(IntegerType::get(getContext(), bits));
    });
  };
  if (getStrides().size() != getIndices().size() ||
      getExtents().size() != getIndices().size() ||
      !llvm::all_of(getIndices().getTypes(), isIndices))
    return emitOpError("needs indices of i32 or i64 in the result's shape and "
                       "layout, each with a stride and an extent");
  return verifyAccess(*this, getType().getElementType());
}

LogicalResult PagedOp::verify() {
  const View &view = getView();
  if (!getTable().getType().getElementType().isInteger(32) ||
      view.dims[Batch].size() != 1 || view.dims[Cols].size() != 1)
    return emitOpError(
        "needs a table of i32, with one axis of batches and one of columns");
  for (Operation *user : getResult().getUsers())
    if (auto access = dyn_cast<GlobalAccess>(user);
        !isa<CopyOp, LoadOp>(user) || !access.getStep() || !access.getEnd())
      return emitOpError(
          "serves only loads and copies that have a step and an end");
  return success();
}

LogicalResult OffsetsOp::verify() {
  if (!getType().getElementType().isInteger(32))
    return emitOpError("gives a tile of i32");
  return success();
}

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getValue().getType().getElementType());
}

LogicalResult CopyOp::verify() {
  SharedLayout shared = getBuffer().getType().getLayout();
  if (failed(verifyAccess(*this, getBuffer().getType().getElementType())) ||
      failed(report(*this, getLayout().verify(shared.shape))))
    return failure();
  int bytes = shared
                  .vectorAccess(getLayout(), shared.shape,
                                vectorWidth(*this, shared.contiguous) *
                                    shared.elementBytes)
                  .bytes;
  // With a producer, it is only on its way to being a fetch.
  if (bytes < 4 && !configOf(*this)[Key::Producer])
    return emitOpError("needs runs of at least 4 contiguous bytes, but has ")
           << bytes;
  return success();
}

//===----------------------------------------------------------------------===//
// Registers and shared memory
//===----------------------------------------------------------------------===//

int DotOp::getBatches() {
  return std::max(shapeOf(getB())[Rows] / shapeOf(getC())[Cols], 1);
}

int DotOp::getParts() {
  return std::max(shapeOf(getC())[Rows] / shapeOf(getA())[Rows], 1);
}

std::optional<Atom> DotOp::getAtom() {
  if (!llvm::all_of(getOperands(), hasLayout))
    return std::nullopt;
  Layout a = layoutOf(getA()), b = layoutOf(getB()), c = layoutOf(getC());
  Operands operands = *operandsOf(getA().getType().getElementType());
  int depth = sliceDepth(Atom::Mma, operands), height = shapeOf(getA())[Rows];
  // The last warps may lie along the sum.
  for (int part = getParts() / 2; part > 0; part /= 2)
    for (auto [layout, basis] : {std::pair{&a, Coord{0, part * depth}},
                                 {&b, {0, part * depth}},
                                 {&c, {part * height, 0}}})
      if (layout->warps.empty() || layout->warps.pop_back_val() != basis)
        return std::nullopt;
  // Whether an operand's rows follow the accumulator's `dim`, whole.
  // Those of `b` follow it from product to product too.
  Coord each = {std::max(shapeOf(getC())[Rows] / getBatches(), 1),
                shapeOf(getC())[Cols]};
  auto follows = [&](ArrayRef<Coord> operand, ArrayRef<Coord> result, Dim dim) {
    return llvm::equal(operand, result, [&](Coord x, Coord y) {
      int skipped = dim == Cols ? y[Rows] / each[Rows] * each[Cols] : 0;
      return x == Coord{y[dim] + skipped, 0};
    });
  };
  if (!follows(a.warps, c.warps, Rows) || !follows(b.warps, c.warps, Cols))
    return std::nullopt;
  if (getParts() == 1 && follows(a.lanes, c.lanes, Rows) &&
      follows(b.lanes, c.lanes, Cols))
    return Atom::Fma;

  int run = runOf(c), rows = std::max(16, 8 * run);
  AtomLayouts mma = mmaLayouts(operands, {1, 1}, run);
  if (getBatches() == 1 && a.lanes == mma.a.lanes && b.lanes == mma.b.lanes &&
      c.lanes == mma.c.lanes && c.threadBits(Rows) % rows == 7 * run &&
      c.threadBits(Cols) % 8 == 6 && height % rows == 0 &&
      shapeOf(getA())[Cols] % (depth * getParts()) == 0)
    return Atom::Mma;
  return std::nullopt;
}

LogicalResult DotOp::verify() {
  Coord a = shapeOf(getA()), b = shapeOf(getB()), c = shapeOf(getC());
  if (a[Cols] > b[Cols] || c[Rows] != a[Rows] * getParts() ||
      (getParts() > 1 && !llvm::isPowerOf2_32(c[Rows])) ||
      c[Cols] * getBatches() > b[Rows] || c[Rows] < getBatches() ||
      (getBatches() > 1 && !llvm::isPowerOf2_32(c[Rows] * b[Rows])))
    return emitOpError("needs shapes MxK, NxK and MxN, or stacks of those "
                       "whose heights are powers of two");
  Type element = getElementTypeOrSelf(getA());
  if (!operandsOf(element) || element != getElementTypeOrSelf(getB()) ||
      !getElementTypeOrSelf(getC()).isF32())
    return emitOpError("needs an f32 sum, and operands that are both ")
           << listOperandTypes();
  if (llvm::any_of(getOperands(), hasLayout) && !getAtom())
    return emitOpError("has layouts that suit neither mma.sync nor FMA");
  if (!getDiagonal())
    return success();
  auto [groups, width, depth] = Diagonal::of(*getDiagonal());
  if (bytesOf(element) != 2 ||
      (width | depth | getFirst().value_or(0)) % kLeastBlockSide != 0 ||
      (hasLayout(getC()) &&
       (getAtom() != Atom::Mma ||
        layoutOf(getC()).threadBits(Cols) >= kLeastBlockSide)))
    return emitOpError("can keep to a diagonal only in blocks of 8x8 16-bit "
                       "elements, on mma.sync, with all warps along the rows");
  return success();
}

LogicalResult ItemOp::verify() {
  if (shapeOf(getSource()) != Coord{1, 1})
    return emitOpError("needs a 1x1 tile");
  return success();
}

LogicalResult IotaOp::verify() {
  if (!getType().getElementType().isInteger(32))
    return emitOpError("counts in i32");
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (shapeOf(getSource()) != Coord{shapeOf(getResult())[Rows], 1} ||
      encodingOf(getSource()) != encodingOf(getResult()))
    return emitOpError("needs one column of the result's height and layout");
  return success();
}

LogicalResult AnyOp::verify() {
  if (!getSource().getType().getElementType().isInteger(1))
    return emitOpError("needs a tile of i1");
  return success();
}

static LogicalResult verifyRepeating(Operation *op, Coord source, int times) {
  Coord result = shapeOf(op->getResult(0));
  if (source[Cols] != result[Cols] ||
      int64_t(source[Rows]) * times < result[Rows])
    return op->emitOpError("needs a source with the result's columns, and "
                           "enough rows to repeat");
  return success();
}

LogicalResult RepeatOp::verify() {
  if (!getSource().getDefiningOp<LoadOp>() || !getSource().hasOneUse())
    return emitOpError("needs a source that is loaded only to be repeated");
  return verifyRepeating(*this, shapeOf(getSource()), getTimes());
}

LogicalResult TransposeOp::verify() {
  Coord shape = shapeOf(getSource());
  auto isSecondOperand = [](OpOperand &use) {
    auto dot = dyn_cast<DotOp>(use.getOwner());
    return dot && &use == &dot.getBMutable();
  };
  if (!getSource().getDefiningOp<LoadOp>() ||
      shapeOf(getResult()) != Coord{shape[Cols], shape[Rows]} ||
      !llvm::all_of(getResult().getUses(), isSecondOperand))
    return emitOpError("turns a loaded MxN into an NxM, which only dots take, "
                       "as their second operand");
  return success();
}

LogicalResult LaunchOp::verify() { return verifyStatedSizes(*this); }

RankedTensorType tile::byWarpType(Value tile) {
  Coord shape = {shapeOf(tile)[Rows], 1};
  Layout spread = layoutOf(tile), layout = spread.within(shape);
  for (auto [basis, whole] : llvm::zip_equal(layout.warps, spread.warps))
    if (whole[Cols])
      basis[Cols] = std::exchange(shape[Cols], 2 * shape[Cols]);
  return tileType(shape, cast<ShapedType>(tile.getType()).getElementType(),
                  LayoutAttr::get(tile.getContext(), layout));
}

LogicalResult ReduceOp::verify() {
  Coord from = shapeOf(getSource()), to = shapeOf(getResult());
  if (getByWarp())
    return hasLayout(getSource()) && getType().getElementType().isF32() &&
                   getType() == byWarpType(getSource())
               ? success()
               : emitOpError("needs an f32 source with a layout, and a result "
                             "with a column for each warp along its rows");
  if (from[Rows] != to[Rows] || powerOfTwoIn(from[Cols]) % to[Cols] != 0 ||
      encodingOf(getSource()) != encodingOf(getResult()) ||
      !getType().getElementType().isF32())
    return emitOpError("needs f32 tiles of one height and layout, and a width "
                       "that is a power of two in the source's");
  if (hasLayout(getSource()) &&
      layoutOf(getSource()).warps != layoutOf(getResult()).warps)
    return emitOpError("cannot combine the columns of different warps");
  return success();
}

/// Two lanes that combine their totals each keep half of the columns, as long
/// as they have several. That halves the next exchange.
RankedTensorType MomentsOp::inferType() {
  Layout layout = layoutOf(getSource());
  int run = getRun(), width = shapeOf(getSource())[Cols],
      own = (powerOfTwoIn(width) - 1) & ~layout.threadBits(Cols);
  Coord shape = {1, width / run};
  own /= run;
  layout.registers.clear();
  for (Coord &lane : layout.lanes) {
    int halved = combines(lane) ? powerOfTwoIn(own) : 0;
    lane = {0, halved + lane[Cols] / run};
    own -= halved;
  }
  for (Coord &warp : layout.warps)
    warp = combines(warp)
               ? Coord{std::exchange(shape[Rows], 2 * shape[Rows]), 0}
               : Coord{0, warp[Cols] / run};
  return tileType(shape, Float32Type::get(getContext()),
                  LayoutAttr::get(getContext(), layout));
}

LogicalResult MomentsOp::verify() {
  RankedTensorType source = getSource().getType();
  if (!source.getElementType().isF32() ||
      !getSum().getType().getElementType().isF32() ||
      shapeOf(getSum())[Cols] * int(getRun()) != shapeOf(getSource())[Cols] ||
      (getExists() && getExists().getType() !=
                          source.clone(IntegerType::get(getContext(), 1))))
    return emitOpError("needs f32 tiles, a column of the results for each run, "
                       "and any condition as i1 in the source's shape");
  if (hasLayout(getSource()) && getSum().getType() != inferType())
    return emitOpError("needs results of ") << inferType();
  return success();
}

static LogicalResult verifyPart(Operation *op, Coord origin, Coord part,
                                Coord whole) {
  for (Dim dim : {Rows, Cols})
    if (origin[dim] < 0 || origin[dim] % part[dim] ||
        origin[dim] > whole[dim] - part[dim])
      return op->emitOpError("must take a part that lies within the tile, at a "
                             "multiple of its own shape");
  return success();
}

LogicalResult SliceOp::verify() {
  if (encodingOf(getSource()) != encodingOf(getResult()) ||
      (hasLayout(getSource()) &&
       layoutOf(getSource()).threads() != layoutOf(getResult()).threads()))
    return emitOpError("must leave each element in its thread");
  Coord part = shapeOf(getResult()), whole = shapeOf(getSource());
  if (int run = getRun().value_or(0)) {
    if (whole[Cols] != 2 * part[Cols] || part[Cols] % run != 0 ||
        (hasLayout(getSource()) &&
         layoutOf(getSource()).threadBits(Cols) >= run))
      return emitOpError(
          "must take half of the columns, in runs that all threads share");
    part[Cols] = run, whole[Cols] = 2 * run;
  }
  return verifyPart(*this, toCoord(getOrigin()), part, whole);
}

LogicalResult StackOp::verify() {
  Value part = getParts().front();
  if (encodingOf(part) != encodingOf(getResult()) ||
      (hasLayout(part) &&
       layoutOf(part).threads() != layoutOf(getResult()).threads()))
    return emitOpError("must leave each element in its thread");
  if (shapeOf(getResult()) !=
      Coord{int(getParts().size()) * shapeOf(part)[Rows], shapeOf(part)[Cols]})
    return emitOpError("needs a result of its parts' width and total height");
  return success();
}

static LogicalResult verifyExchange(Operation *op, Value tile,
                                    SharedType buffer) {
  if (getElementTypeOrSelf(tile) != buffer.getElementType() || !hasLayout(tile))
    return op->emitOpError(
        "needs a tile with a layout and the buffer's element type");
  return success();
}

LogicalResult ReadOp::verify() {
  SharedType buffer = getBuffer().getType();
  if (failed(verifyExchange(*this, getResult(), buffer)))
    return failure();
  if (getTimes() && (toCoord(getOrigin()) != Coord{} || getTransposed()))
    return emitOpError("can repeat rows only from the slot's start");
  if (getTimes())
    return verifyRepeating(*this, buffer.getLayout().shape, *getTimes());
  return verifyPart(*this, toCoord(getOrigin()), shapeOf(getResult()),
                    getLayout().shape);
}

LogicalResult WriteOp::verify() {
  SharedType buffer = getBuffer().getType();
  if (shapeOf(getValue()) != buffer.getLayout().shape)
    return emitOpError("must fill the whole slot");
  return verifyExchange(*this, getValue(), buffer);
}

/// Whether `view` has constant sizes, and lies within `elements`.
static bool liesWithin(const View &view, int64_t elements) {
  Size last = view.offset;
  for (const auto &axes : view.dims) {
    for (const Axis &axis : axes) {
      if (!(axis.extent.constant() > 0 && axis.stride.constant() >= 0))
        return false;
      last += (axis.extent - 1) * axis.stride;
    }
  }
  return view.offset.constant() >= 0 && !view.dims[Cols].empty() &&
         last.constant() < elements;
}

/// `view` lies within `rows` rows that are `pitch` apart.
static LogicalResult verifyUnfolding(Operation *op, const View &view, int rows,
                                     int pitch) {
  auto leavesRows = [&](const Axis &axis) {
    return !axis.stride.isMultipleOf(pitch);
  };
  auto along = llvm::filter_to_vector(view.dims[Cols], leavesRows);
  bool isPlain = liesWithin(view, int64_t(rows) * pitch) &&
                 view.offset.isMultipleOf(pitch) &&
                 along.size() == (pitch > 1) &&
                 (along.empty() || along.front().stride == 1) &&
                 llvm::none_of(view.dims[Rows], leavesRows) &&
                 llvm::none_of(view.dims[Batch], leavesRows);
  if (!isPlain)
    return op->emitOpError("needs a constant view that steps "
                           "by rows and stays within its source");
  return success();
}

LogicalResult UnfoldOp::verify() {
  if (!isa_and_present<ApplyOp, LoadOp>(getSource().getDefiningOp()) ||
      !llvm::all_of(getSource().getUsers(), llvm::IsaPred<UnfoldOp>))
    return emitOpError("needs a source that is loaded only to be unfolded");
  return verifyUnfolding(*this, getView(), shapeOf(getSource())[Rows],
                         shapeOf(getSource())[Cols]);
}

LogicalResult GatherOp::verify() {
  SharedType buffer = getBuffer().getType();
  if (!buffer.getPitch())
    return emitOpError("needs a buffer with a pitch");
  if (failed(verifyExchange(*this, getResult(), buffer)))
    return failure();
  if (buffer.getContiguous() == Cols)
    return verifyUnfolding(*this, getView(), buffer.getRows(),
                           buffer.getPitch());
  if (!liesWithin(getView(), int64_t(buffer.getCols()) * buffer.getPitch()))
    return emitOpError("needs a constant view that stays within its source");
  return success();
}
