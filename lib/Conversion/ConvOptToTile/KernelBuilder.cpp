#include "KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// Of 16-bit results, two whole sectors.
constexpr int kLeastPartColumns = 32;
/// For each thread. Larger tiles have no registers to spare, and take so long
/// that one more wait does not show.
constexpr int kMostSumsBesideEarlyLoads = 64;

static tile::ViewAttr inputView(Operation *op, unsigned input) {
  return cast<tile::ViewAttr>(op->getAttrOfType<ArrayAttr>("views")[input]);
}

/// A PTX identifier, whatever the function is called.
static std::string kernelName(func::FuncOp host, Operation *op) {
  std::string name =
      (host.getName() + "_" + op->getAttrOfType<StringAttr>("label").strref())
          .str();
  std::ranges::replace_if(name, std::not_fn(llvm::isAlnum), '_');
  return llvm::isAlpha(name.front()) ? name : "k" + name;
}

/// An i1 takes a byte, and a kernel sees that byte.
static tile::GlobalType pointerTo(Value base) {
  Type element = getElementTypeOrSelf(base);
  if (element.isInteger(1))
    element = IntegerType::get(base.getContext(), 8);
  return tile::GlobalType::get(base.getContext(), element, alignmentOf(base));
}

KernelBuilder::KernelBuilder(Operation *op, const Config &config,
                             SymbolTable &symbols)
    : ImplicitLocOpBuilder(op->getLoc(), op->getContext()), op(op),
      config(config), description(describeKernel(op)) {
  for (Value input : op->getOperands())
    if (!input.getDefiningOp<IotaOp>())
      inputs.insert(input);
  SmallVector<Type> pointers;
  for (Value base : inputs)
    pointers.push_back(pointerTo(base));
  for (Value result : op->getResults())
    pointers.push_back(pointerTo(result));

  auto host = op->getParentOfType<func::FuncOp>();
  kernel = func::FuncOp::create(getLoc(), kernelName(host, op),
                                getFunctionType(pointers, {}));
  kernel.setPrivate();
  kernel->setAttr(tile::kConfigAttr, getAttr<tile::ConfigAttr>(config));
  if (Attribute origin = op->getAttr(tile::kOriginAttr))
    kernel->setAttr(tile::kOriginAttr, origin);
  if (config.atom() == Atom::Wgmma && !config[Key::Producer])
    if (Error error = tile::checkTma(description, config))
      kernel->setAttr(tile::kNotesAttr, getArrayAttr(getStringAttr(
                                            "TMA is ruled out: " +
                                            llvm::toString(std::move(error)))));
  tile::setSymbolRanges(kernel, tile::symbolRanges(host));
  symbols.insert(kernel);
  body = kernel.addEntryBlock();
  setInsertionPointToStart(body);
}

Value KernelBuilder::size(const Size &value) {
  Value &known = knownSizes[getAttr<tile::SizeAttr>(value)];
  auto top = OpBuilder::atBlockBegin(body);
  if (!known)
    known = tile::buildSize(top, getLoc(), value);
  return known;
}

Value KernelBuilder::distribute(const Size &count) {
  blocks = count;
  Value first = tile::BlockIdOp::create(*this);
  if (!config.isPersistent())
    return first;
  // The launch cuts the grid to what the GPU holds at once.
  Value step = tile::GridSizeOp::create(*this, getI32Type());
  auto items = scf::ForOp::create(
      *this, first, tile::buildSize(*this, getLoc(), count), step);
  body = items.getBody();
  setInsertionPointToStart(body);
  return items.getInductionVar();
}

std::pair<Value, Value> KernelBuilder::distribute(const Size &count,
                                                  int times) {
  using namespace arith;
  blocks = count;
  auto number = [&](const Size &value) {
    return tile::buildSize(*this, getLoc(), value);
  };
  Value block = tile::BlockIdOp::create(*this),
        grid = tile::GridSizeOp::create(*this, getI32Type()), one = number(1),
        each = number(times);
  Value rounds = make<AddIOp>(
      make<DivUIOp>(make<SubIOp>(number(count - 1), block), grid), one);
  Value zero = number(0), end = make<MulIOp>(rounds, each);
  auto turns = scf::ForOp::create(*this, zero, end, one);
  body = turns.getBody();
  setInsertionPointToStart(body);
  Value turn = turns.getInductionVar(),
        item =
            make<AddIOp>(block, make<MulIOp>(make<DivUIOp>(turn, each), grid));
  return {item, make<RemUIOp>(turn, each)};
}

Value KernelBuilder::indicesOf(Dim dim, Value place, Coord shape) {
  return make<tile::IotaOp>(tile::tileType(shape, getI32Type()),
                            make<arith::MulIOp>(place, size(shape[dim])), dim);
}

Value KernelBuilder::existsIn(const View &view, TileIndex index, Coord shape,
                              ArrayRef<Dim> bounded) {
  Value exists;
  auto number = [&](const Size &value) { return splat(size(value), shape); };
  auto keepBelow = [&](Value indices, const Size &end) {
    Value holds =
        make<arith::CmpIOp>(arith::CmpIPredicate::ult, indices, number(end));
    exists = exists ? make<arith::AndIOp>(exists, holds) : holds;
  };
  auto indices = [&](Dim dim) {
    return dim == Batch
               ? splat(index.batch, shape)
               : indicesOf(dim, dim == Rows ? index.row : index.col, shape);
  };
  for (auto [guard, bounds] : llvm::enumerate(view.guards)) {
    Value sum = number(bounds.offset);
    for (Dim dim : {Rows, Cols, Batch}) {
      Value rest = indices(dim);
      for (const Axis &axis : llvm::reverse(view.dims[dim])) {
        Value extent = number(axis.extent == 0 ? 1 : axis.extent);
        if (int64_t weight = axis.weight(guard))
          sum = make<arith::AddIOp>(
              sum, make<arith::MulIOp>(make<arith::RemUIOp>(rest, extent),
                                       number(weight)));
        rest = make<arith::DivUIOp>(rest, extent);
      }
    }
    keepBelow(sum, bounds.extent);
  }
  for (Dim dim : bounded)
    if (!view.dims[dim].empty() && !view.extent(dim).isMultipleOf(shape[dim]))
      keepBelow(indices(dim), view.extent(dim));
  return exists;
}

void KernelBuilder::continueIf(Value condition) {
  if (condition)
    setInsertionPointToStart(
        scf::IfOp::create(*this, condition, /*withElseRegion=*/false)
            .thenBlock());
}

Value KernelBuilder::pointerOf(unsigned input) {
  return kernel.getArgument(llvm::find(inputs, op->getOperand(input)) -
                            inputs.begin());
}

void KernelBuilder::lookUpPages(unsigned input, unsigned table, Value row,
                                int length) {
  const Axis &pages = inputView(op, input).getValue().dims[Batch].front();
  Value pool = pointerOf(input);
  pagedInputs[input] = tile::PagedOp::create(
      *this, pool.getType(), pool, pointerOf(table), row, inputView(op, table),
      getI32IntegerAttr(length), getAttr<tile::SizeAttr>(pages.extent),
      getAttr<tile::SizeAttr>(pages.stride));
}

Value KernelBuilder::loadStored(unsigned input, TileIndex index, Coord shape,
                                std::optional<Dim> step, Value end,
                                tile::ViewAttr view) {
  if (op->getOperand(input).getDefiningOp<IotaOp>())
    return tile::OffsetsOp::create(*this, tile::tileType(shape, getI32Type()),
                                   index.batch, index.row, index.col, view);
  Value pointer = pagedInputs.lookup_or(input, pointerOf(input));
  Type element = cast<tile::GlobalType>(pointer.getType()).getElementType();
  if (!config[Key::Producer])
    view = getAttr<tile::ViewAttr>(view.getValue().simplified());
  return tile::LoadOp::create(
      *this, tile::tileType(shape, element), pointer, index.batch, index.row,
      index.col, /*enable=*/Value(), end, view,
      step ? getI32IntegerAttr(*step) : nullptr,
      config[Key::Cluster] > 1 && description.streams[input].isCommon()
          ? getUnitAttr()
          : nullptr,
      /*fill=*/FloatAttr());
}

Value KernelBuilder::decode(unsigned input, Value stored) {
  if (!getElementTypeOrSelf(op->getOperand(input)).isInteger(1))
    return stored;
  return arith::CmpIOp::create(
      *this, arith::CmpIPredicate::ne, stored,
      splat(arith::ConstantIntOp::create(*this, 0, 8), tile::shapeOf(stored)));
}

Value KernelBuilder::load(unsigned input, TileIndex index, Coord shape,
                          std::optional<Dim> step, Value end,
                          tile::ViewAttr view) {
  return decode(input, loadStored(input, index, shape, step, end,
                                  view ? view : inputView(op, input)));
}

Value KernelBuilder::stream(unsigned input, TileIndex index, Value end) {
  const tile::Stream &described = description.streams[input];
  bool steps = described.cadence == tile::Cadence::EachStep;
  return loadStored(input, index, tileOf(input),
                    steps ? std::optional(described.stepping) : std::nullopt,
                    end, getAttr<tile::ViewAttr>(described.view));
}

void KernelBuilder::store(Value value, TileIndex index, unsigned result) {
  if (getElementTypeOrSelf(value).isInteger(1))
    value = arith::ExtUIOp::create(
        *this, tile::tileType(tile::shapeOf(value), getI8Type()), value);
  tile::StoreOp::create(*this, value,
                        kernel.getArgument(inputs.size() + result), index.batch,
                        index.row, index.col, /*enable=*/Value(), storedRows,
                        resultViewOf(op, result),
                        /*step=*/IntegerAttr(), /*common=*/UnitAttr());
}

Value KernelBuilder::unfold(Value source, const View &view, Value batch,
                            Value col, Coord shape) {
  return tile::UnfoldOp::create(
      *this, tile::tileType(shape, getElementTypeOrSelf(source)), source, batch,
      col, getAttr<tile::ViewAttr>(view));
}

Value KernelBuilder::loop(Steps steps, Value initial,
                          function_ref<Value(Value, Value)> body) {
  auto repeated =
      scf::ForOp::create(*this, steps.first, steps.end, size(1), initial);
  InsertionGuard guard(*this);
  setInsertionPointToStart(repeated.getBody());
  scf::YieldOp::create(
      *this, body(repeated.getInductionVar(), repeated.getRegionIterArg(0)));
  return repeated.getResult(0);
}

static bool hasHeavyEpilogue(Operation *op,
                             const tile::KernelDescription &description) {
  auto isWhole = [](const tile::Stream &input) {
    return input.cadence == tile::Cadence::Epilogue &&
           !input.view.dims[Rows].empty() && !input.view.dims[Cols].empty();
  };
  return llvm::any_of(description.streams, isWhole) ||
         llvm::any_of(op->getRegion(0).front(), [](Operation &inner) {
           return isa<math::MathDialect>(inner.getDialect()) ||
                  isa<arith::DivFOp>(inner);
         });
}

void KernelBuilder::storeInParts(
    ValueRange tiles, TileIndex index, Coord shape,
    function_ref<Tiles(Tiles, TileIndex, Coord)> finish, unsigned firstResult,
    Sequel then) {
  auto storeAll = [&](ValueRange from, TileIndex at, Coord part) {
    Tiles finished = finish(from, at, part);
    for (auto [result, value] : llvm::enumerate(finished))
      store(value, at, firstResult + result);
    if (then)
      then(finished.front(), at);
  };
  int width = config[Key::Producer] ? tile::stagedColumns(description, config)
                                    : shape[Cols];
  // Taken whole, a heavy epilogue would need as many registers again as the
  // sums. A ring of residuals has parts of its own width.
  if (isa<ContractOp, BackToBackOp>(op) && firstResult == 0 &&
      config.atom() != Atom::Fma && hasHeavyEpilogue(op, description) &&
      !config[Key::ResidualStages])
    width = std::min(powerOfTwoIn(width),
                     std::max(kLeastPartColumns, 8 * config[Key::WarpsN]));
  // Of a sum that a cluster or warps have shared, each thread has little.
  if (width == shape[Cols] || config[Key::ClusterSum] ||
      config[Key::WarpsK] > 1)
    return storeAll(tiles, index, shape);
  for (int part : llvm::seq(shape[Cols] / width)) {
    TileIndex at = {index.batch, index.row,
                    joinIndex(index.col, shape[Cols] / width, size(part))};
    // A tile must start within its view.
    InsertionGuard guard(*this);
    Size extent = resultViewOf(op, firstResult).getValue().extent(Cols);
    if (part > 0 && !extent.isMultipleOf(shape[Cols]))
      continueIf(make<arith::CmpIOp>(arith::CmpIPredicate::slt, at.col,
                                     size(extent.ceilDiv(width))));
    auto parts = llvm::map_to_vector(tiles, [&](Value whole) {
      return make<tile::SliceOp>(
          tile::tileType({shape[Rows], width}, getElementTypeOrSelf(whole)),
          whole, getDenseI32ArrayAttr({0, part * width}));
    });
    storeAll(parts, at, {shape[Rows], width});
  }
}

KernelBuilder::Tiles KernelBuilder::loadEarly(unsigned first, TileIndex index,
                                              Coord shape) {
  Tiles tiles;
  if (tile::accumulatorRegisters(description, config) >
      kMostSumsBesideEarlyLoads)
    return tiles;
  for (unsigned input :
       llvm::seq(first, std::min(first + 2, op->getNumOperands()))) {
    const View &view = description.streams[input].view;
    if (!view.dims[Rows].empty() && !view.dims[Cols].empty())
      break;
    tiles.push_back(load(input, index, shape));
  }
  return tiles;
}

LogicalResult KernelBuilder::finishWithRegion(ValueRange leading,
                                              unsigned first, TileIndex index,
                                              Coord shape, Sequel then) {
  storeInParts(
      leading, index, shape,
      [&](Tiles tiles, TileIndex at, Coord part) {
        for (unsigned input : llvm::seq(first, op->getNumOperands()))
          tiles.push_back(load(input, at, part));
        return apply(op->getRegion(0), tiles, part);
      },
      /*firstResult=*/0, then);
  return finish();
}

Value KernelBuilder::joinIndex(Value outer, const Size &extent, Value inner) {
  return make<arith::AddIOp>(inner, make<arith::MulIOp>(outer, size(extent)));
}

Value KernelBuilder::splat(Value value, Coord shape) {
  return tile::SplatOp::create(*this, tile::tileType(shape, value.getType()),
                               value);
}

Value KernelBuilder::splat(float value, Coord shape) {
  return splat(arith::ConstantOp::create(*this, getF32FloatAttr(value)), shape);
}

/// A chain need not round between a product and a sum. A product that goes
/// anywhere else is left unmarked: LLVM takes one that is cast to 16 bits in
/// that type, and could then fuse it with a sum across the cast.
static bool mayContract(Operation *op) {
  if (isa<arith::MulFOp>(op))
    return llvm::any_of(op->getUsers(), [](Operation *user) {
      if (isa<arith::NegFOp>(user) && user->hasOneUse())
        user = *user->user_begin();
      return isa<arith::AddFOp, arith::SubFOp>(user);
    });
  return isa<arith::AddFOp, arith::SubFOp>(op);
}

/// The tile that `extract` gives. It takes the place of the load of its input,
/// which then has no use.
static Value gather(OpBuilder &builder, ExtractOp extract,
                    const IRMapping &tiles) {
  Value element = tiles.lookup(extract.getElement());
  // An i1 is loaded as a byte, which is then compared with zero.
  auto decoding = element.getDefiningOp<arith::CmpIOp>();
  Operation *source = (decoding ? decoding.getLhs() : element).getDefiningOp();
  auto indices = llvm::map_to_vector(
      extract.getIndices(), [&](Value index) { return tiles.lookup(index); });
  auto load = cast<tile::LoadOp>(source);
  Value stored = tile::IndexedLoadOp::create(
      builder, extract.getLoc(), load.getType(), load.getTensor(),
      load.getBatch(), load.getRow(), load.getCol(), load.getEnable(),
      load.getEnd(), load.getViewAttr(), /*step=*/IntegerAttr(),
      /*common=*/UnitAttr(), indices, extract.getStridesAttr(),
      extract.getExtentsAttr());
  return decoding ? arith::CmpIOp::create(builder, extract.getLoc(),
                                          decoding.getPredicate(), stored,
                                          decoding.getRhs())
                  : stored;
}

KernelBuilder::Tiles KernelBuilder::apply(Region &region, ValueRange tiles,
                                          Coord shape) {
  IRMapping mapping;
  mapping.map(region.getArguments(), tiles);
  for (Operation &scalar : region.front().without_terminator()) {
    if (auto extract = dyn_cast<ExtractOp>(scalar)) {
      mapping.map(extract.getResult(), gather(*this, extract, mapping));
      continue;
    }
    Operation *copy = clone(scalar, mapping);
    if (mayContract(&scalar))
      copy->setAttr("fastmath", getAttr<arith::FastMathFlagsAttr>(
                                    arith::FastMathFlags::contract));
    for (auto [original, result] :
         llvm::zip_equal(scalar.getResults(), copy->getResults())) {
      if (scalar.hasTrait<OpTrait::ConstantLike>())
        mapping.map(original, splat(result, shape));
      else
        result.setType(tile::tileType(shape, result.getType()));
    }
  }
  return llvm::map_to_vector(
      region.front().getTerminator()->getOperands(),
      [&](Value yielded) { return mapping.lookup(yielded); });
}

LogicalResult KernelBuilder::finish() {
  setInsertionPointToEnd(&kernel.front());
  func::ReturnOp::create(*this);
  tile::eraseDeadOps(kernel.front());

  std::vector<Constraints::Bound> limits;
  SmallVector<tile::ViewAttr> views;
  SmallVector<Attribute> sizes;
  for (OpResult result : op->getResults()) {
    limits.push_back({product(sizesOf(result)),
                      {-INT64_MAX, kMaxElements},
                      "the number of elements that a kernel writes"});
    views.push_back(resultViewOf(op, result.getResultNumber()));
    sizes.push_back(tile::SizesAttr::get(getContext(), sizesOf(result)));
  }
  for (unsigned input : llvm::seq(op->getNumOperands()))
    views.push_back(inputView(op, input));
  for (tile::ViewAttr view : views)
    for (Dim dim : {Rows, Cols, Batch})
      limits.push_back(
          {view.getValue().extent(dim),
           {-INT64_MAX, kMaxExtent},
           "the number of pixels, rows or terms of a sum in one kernel"});
  limits.push_back(
      {blocks, {-INT64_MAX, kMaxExtent}, "the number of thread blocks"});
  for (const Constraints::Bound &limit : limits)
    if (failed(require(op, limit)))
      return failure();

  setInsertionPoint(op);
  op->replaceAllUsesWith(tile::LaunchOp::create(
      *this, op->getResultTypes(), FlatSymbolRefAttr::get(kernel),
      inputs.getArrayRef(), getAttr<tile::SizeAttr>(blocks),
      cast<tile::SizesAttr>(sizes.front()),
      sizes.size() > 1 ? getArrayAttr(ArrayRef(sizes).drop_front()) : nullptr,
      /*parameters=*/nullptr));
  op->erase();
  return success();
}

/// Any tile will do that keeps whole sectors busy on both sides, and has enough
/// loads in flight.
Config convopt::streamingConfig(const View &covered, bool transposes,
                                size_t held) {
  Dim along = covered.closestDim();
  int elements = held > 32 ? 128 : (held > 2 ? 512 : 2048);
  auto fit = [&](Dim dim, int64_t most) -> int {
    int64_t extent = covered.extent(dim).constant().value_or(most);
    return std::clamp<int64_t>(llvm::PowerOf2Ceil(extent), 4, most);
  };
  Coord shape;
  shape[along] = fit(along, transposes ? 32 : std::min(128, elements / 4));
  shape[across(along)] = fit(across(along), elements / shape[along]);
  shape[along] = fit(along, std::min(512, elements / shape[across(along)]));

  Config config;
  config.set(Key::TileM, shape[Rows]).set(Key::TileN, shape[Cols]);
  config.set(Key::WarpsM, 4).set(Key::WarpsN, 1);
  // In vectors, a few threads would hold all of so small a tile, and spill.
  if (elements <= config.threads())
    config.set(Key::VectorBytes, sizeof(float));
  return config;
}

FailureOr<Config> convopt::legalConfig(Operation *op) {
  auto given = op->getAttrOfType<tile::ConfigAttr>("config");
  if (!given || !given.getValue().has(Key::Atom))
    return errorAt(op, "this op has no configuration that names an atom; run "
                       "--convopt-configure before it is formed, or "
                       "--convopt-default-configs");
  Config config = given.getValue();
  if (std::optional<tile::Violation> violation = tile::checkLegal(
          describeKernel(op), config, *tile::targetOf(op).architecture))
    return errorAt(op, "{0}", violation->message());
  return config;
}
