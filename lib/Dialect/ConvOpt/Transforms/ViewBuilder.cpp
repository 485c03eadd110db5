#include "ViewBuilder.h"

#include "convopt/Dialect/ConvOpt/Describe.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

Operation *convopt::buildOverViews(OpBuilder &builder, OperationState state,
                                   StringRef label, ArrayRef<Viewed> inputs,
                                   ArrayRef<Destination> destinations,
                                   TypeRange arguments, RegionBuilder body) {
  auto attrOf = [&](const View &view) {
    return builder.getAttr<tile::ViewAttr>(view.simplified());
  };
  SmallVector<Attribute> views;
  for (const Viewed &input : inputs) {
    state.addOperands(input.base);
    views.push_back(input.keepsForm
                        ? builder.getAttr<tile::ViewAttr>(input.view)
                        : attrOf(input.view));
  }
  state.addAttribute("label", builder.getStringAttr(label));
  state.addAttribute("views", builder.getArrayAttr(views));
  SmallVector<Attribute> written, sizes;
  for (const Destination &destination : destinations) {
    state.addTypes(destination.type);
    written.push_back(attrOf(destination.view));
    sizes.push_back(
        tile::SizesAttr::get(builder.getContext(), destination.sizes));
  }
  state.addAttribute("result_view", written.front());
  state.addAttribute("sizes", sizes.front());
  if (destinations.size() > 1) {
    state.addAttribute("other_views",
                       builder.getArrayAttr(ArrayRef(written).drop_front()));
    state.addAttribute("other_sizes",
                       builder.getArrayAttr(ArrayRef(sizes).drop_front()));
  }
  state.addRegion();
  Operation *op = builder.create(state);

  fillRegion(op->getRegion(0), arguments, body);
  return op;
}

OperationState convopt::successorOf(Operation *origin, StringRef name) {
  OperationState state(origin->getLoc(), name);
  for (StringRef kept : {StringRef("precision"), StringRef("config"),
                         StringRef(tile::kOriginAttr)})
    if (Attribute value = origin->getAttr(kept))
      state.addAttribute(kept, value);
  return state;
}

SmallVector<Type> convopt::elementTypes(ArrayRef<Viewed> inputs,
                                        SmallVector<Type> leading) {
  for (const Viewed &input : inputs)
    leading.push_back(getElementTypeOrSelf(input.base));
  return leading;
}

MapOp convopt::buildMap(OpBuilder &builder, Location loc, StringRef label,
                        ArrayRef<Viewed> inputs, const Destination &destination,
                        RegionBuilder body) {
  return cast<MapOp>(buildOverViews(builder, {loc, MapOp::getOperationName()},
                                    label, inputs, destination,
                                    elementTypes(inputs), body));
}

MapOp convopt::buildMove(OpBuilder &builder, Location loc, StringRef label,
                         const Viewed &source, const Destination &destination) {
  return buildMap(builder, loc, label, source, destination,
                  [&](OpBuilder &inner, Location at, ValueRange elements) {
                    return convertFloat(inner, at, elements[0],
                                        destination.type.getElementType());
                  });
}

ValueRange convopt::buildAggregate(OpBuilder &builder, Location loc,
                                   StringRef label, const Aggregation &parts,
                                   ArrayRef<Destination> destinations,
                                   RegionValues epilogue) {
  OperationState state(loc, AggregateOp::getOperationName());
  state.addAttributes(parts.attributes);
  state.addAttribute("kinds", builder.getStrArrayAttr(llvm::map_to_vector(
                                  parts.totals, std::mem_fn(&Total::kind))));
  state.addAttribute("reduced",
                     builder.getI32IntegerAttr(parts.reduced.size()));
  state.addAttribute("batch_axes", builder.getI32IntegerAttr(parts.batchAxes));
  for (size_t count = parts.totals.size(); count > 0; --count)
    state.addRegion();
  SmallVector<Viewed, 0> inputs(parts.reduced);
  // Simplified, the axis of the parts would merge with the next.
  for (Viewed &input : inputs)
    input.keepsForm = parts.batchAxes > 0;
  llvm::append_range(inputs, parts.rest);

  Type f32 = builder.getF32Type();
  SmallVector<Type> totals(bool(parts.attributes.get("counted")), f32),
      all(totals.size() + parts.totals.size(), f32);
  auto op = cast<AggregateOp>(buildOverViews(
      builder, std::move(state), label, inputs, destinations,
      elementTypes(parts.rest, all),
      [](OpBuilder &, Location, ValueRange values) { return values.front(); }));
  Block &body = op.getRegion().front();
  auto inner = OpBuilder::atBlockTerminator(&body);
  body.getTerminator()->setOperands(epilogue(inner, loc, body.getArguments()));
  tile::eraseDeadOps(body);

  for (auto [term, total] : llvm::zip_equal(op.getTerms(), parts.totals)) {
    SmallVector<Type> arguments = elementTypes(parts.reduced, totals);
    if (op.getIndexed())
      arguments.push_back(builder.getI32Type());
    fillRegion(term, arguments, total.term);
    totals.push_back(f32);
  }
  return op->getResults();
}

Value convopt::buildReduce(OpBuilder &builder, Location loc, StringRef label,
                           ArrayRef<Viewed> parts, ArrayRef<Total> totals,
                           ArrayRef<Viewed> rest,
                           const Destination &destination,
                           RegionBuilder epilogue, int batchAxes) {
  return buildAggregate(builder, loc, label, {parts, totals, rest, batchAxes},
                        destination,
                        [&](OpBuilder &inner, Location at, ValueRange values) {
                          return SmallVector{epilogue(inner, at, values)};
                        })
      .front();
}

ValueRange convopt::buildRowReduce(OpBuilder &builder, Location loc,
                                   StringRef label, const Viewed &matrix,
                                   ArrayRef<Total> totals,
                                   ArrayRef<Destination> destinations,
                                   RegionValues epilogue) {
  Aggregation parts = {matrix, totals};
  for (StringRef flag : {"columns", "indexed"})
    parts.attributes.set(flag, builder.getUnitAttr());
  return buildAggregate(builder, loc, label, parts, destinations, epilogue);
}

Destination convopt::partialResults(MLIRContext *context, const View &result,
                                    int splits, const Size &columns,
                                    Dim inner) {
  SmallVector<Size> sizes = {splits, result.extent(Batch), result.extent(Rows),
                             columns};
  if (inner == Rows)
    std::swap(sizes[2], sizes[3]);
  SmallVector<Size> strides = denseStrides(sizes);
  View view;
  view.dims[Batch] = {{"split", sizes[0], strides[0]},
                      {"z", sizes[1], strides[1]}};
  view.dims[across(inner)] = {{"i", sizes[2], strides[2]}};
  view.dims[inner] = {{"j", sizes[3], strides[3]}};
  return {tensorType(sizes, Float32Type::get(context)), sizes, view};
}

Value convopt::overlay(OpBuilder &builder, Location loc, ValueRange parts) {
  if (parts.size() == 1)
    return parts.front();
  SmallVector<Value> all;
  for (Value part : parts) {
    auto inner = part.getDefiningOp<OverlayOp>();
    if (!inner) {
      all.push_back(part);
      continue;
    }
    llvm::append_range(all, inner.getParts());
    inner.erase();
  }
  return OverlayOp::create(builder, loc, all.front().getType(), all);
}

Value convopt::buildContraction(OpBuilder &builder, TunableOp origin,
                                ArrayRef<Viewed> inputs,
                                const Destination &destination,
                                RegionBuilder epilogue,
                                ArrayRef<NamedAttribute> attributes,
                                StringRef name,
                                const ViewedPrologue &prologue) {
  Location loc = origin.getLoc();
  auto contract = [&](ArrayRef<Viewed> operands, ArrayRef<Destination> into,
                      RegionBuilder body) {
    OperationState state = successorOf(origin, name);
    state.addAttributes(attributes);
    // After a depthwise convolution, the pair is one op already.
    if (Attribute mark = origin->getAttr(kBackToBackAttr);
        mark && !prologue.filter)
      state.addAttribute(kBackToBackAttr, mark);
    if (name == ContractOp::getOperationName())
      state.addRegion();
    SmallVector<Viewed, 0> all(operands);
    all.insert(all.begin() + 2, prologue.inputs.begin(), prologue.inputs.end());
    if (prologue.filter) {
      all.insert(all.begin() + 2, *prologue.filter);
      state.addAttribute("depthwise", builder.getUnitAttr());
    }
    SmallVector<Type> sums(1 + bool(state.attributes.get("gated")),
                           builder.getF32Type());
    Operation *op = buildOverViews(
        builder, std::move(state), origin->getName().stripDialect(), all, into,
        elementTypes(operands.drop_front(2), sums), body);
    if (prologue.body)
      fillRegion(cast<ContractOp>(op).getPrologue(),
                 elementTypes(
                     prologue.inputs,
                     elementTypes(prologue.filter.value_or(operands.front()))),
                 prologue.body);
    return op->getResults();
  };
  auto itself = [](OpBuilder &, Location, ValueRange elements) {
    return elements[0];
  };
  auto addUp = [&](const Viewed &parts) {
    return buildReduce(builder, loc, "sum", parts, Total{"sum", itself},
                       inputs.drop_front(2), destination, epilogue);
  };
  Config config = origin.getConfig().value_or(Config());
  const View &whole = destination.view;
  auto partsOf = [&](const View &view) {
    return partialResults(builder.getContext(), view, config[Key::SplitK],
                          view.extent(Cols), whole.simplified().closestDim());
  };

  if (config.storedParts() > 1) {
    Destination partial = partsOf(whole);
    return addUp({contract(inputs.take_front(2), partial, itself).front(),
                  partial.view});
  }
  if (!config.tailTiles() || name != ContractOp::getOperationName())
    return contract(inputs, destination, epilogue).front();
  Destination partial = partsOf(tailOf(config));
  ValueRange results = contract(inputs, {destination, partial}, epilogue);
  Value tail = addUp({results.back(), partial.view});
  tail.getDefiningOp<AggregateOp>().setTailOfAttr(
      builder.getAttr<tile::ConfigAttr>(config));
  return overlay(builder, loc, {results.front(), tail});
}

Viewed convopt::buildPacked(OpBuilder &builder, Location loc, Viewed source,
                            unsigned merged, int64_t alignment) {
  View &from = source.view, packed{.dims = from.dims};
  packed.dims[Cols].pop_back_n(merged);
  auto lines = llvm::concat<Axis>(packed.dims[Batch], packed.dims[Rows],
                                  packed.dims[Cols]);
  std::rotate(from.dims[Cols].begin(), from.dims[Cols].end() - merged,
              from.dims[Cols].end());
  from.dims[Cols].truncate(merged);
  from.dims[Rows].assign(lines.begin(), lines.end());
  from.dims[Batch].clear();

  SmallVector<Size> sizes = {from.extent(Rows),
                             from.extent(Cols).alignUp(alignment)};
  packed.dims[Cols].push_back({"c", sizes.back(), 1});
  Size stride = 1;
  for (Dim dim : {Cols, Rows, Batch}) {
    for (Axis &axis : llvm::reverse(packed.dims[dim])) {
      axis = {axis.name, axis.extent, stride};
      stride *= axis.extent;
    }
  }
  View to;
  to.dims[Rows] = {{"i", sizes.front(), sizes.back()}};
  to.dims[Cols] = {{"j", sizes.back(), 1}};
  return {buildMove(builder, loc, "pack", source,
                    {tensorType(sizes, getElementTypeOrSelf(source.base)),
                     sizes, to}),
          packed};
}
