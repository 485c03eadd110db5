#include "ViewBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

Operation *convopt::buildOverViews(OpBuilder &builder, OperationState state,
                                   StringRef label, ArrayRef<Viewed> inputs,
                                   const Destination &destination,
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
  state.addAttribute("result_view", attrOf(destination.view));
  state.addAttribute(
      "sizes", tile::SizesAttr::get(builder.getContext(), destination.sizes));
  state.addTypes(destination.type);
  state.addRegion();
  Operation *op = builder.create(state);

  fillRegion(op->getRegion(0), arguments, body);
  return op;
}

OperationState convopt::successorOf(TunableOp origin, StringRef name) {
  OperationState state(origin.getLoc(), name);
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

/// Dense f32 matrices like those of `result`, `splits` times over.
static Destination partialSums(MLIRContext *context, const View &result,
                               int splits) {
  Dim inner = result.simplified().closestDim();
  SmallVector<Size> sizes = {splits, result.extent(Batch),
                             result.extent(across(inner)),
                             result.extent(inner)};
  SmallVector<Size> strides = denseStrides(sizes);
  View view;
  view.dims[Batch] = {{"split", sizes[0], strides[0]},
                      {"z", sizes[1], strides[1]}};
  view.dims[across(inner)] = {{"i", sizes[2], strides[2]}};
  view.dims[inner] = {{"j", sizes[3], strides[3]}};
  return {tensorType(sizes, Float32Type::get(context)), sizes, view};
}

View convopt::partOf(View view, int split) {
  view.offset += view.dims[Batch].front().stride * split;
  view.dims[Batch].erase(view.dims[Batch].begin());
  return view;
}

Value convopt::buildContraction(OpBuilder &builder, TunableOp origin,
                                ArrayRef<Viewed> inputs,
                                const Destination &destination,
                                RegionBuilder epilogue,
                                ArrayRef<NamedAttribute> attributes) {
  Location loc = origin.getLoc();
  auto contract = [&](ArrayRef<Viewed> operands, const Destination &into,
                      RegionBuilder body) {
    OperationState state = successorOf(origin, ContractOp::getOperationName());
    state.addAttributes(attributes);
    return buildOverViews(
               builder, std::move(state), origin->getName().stripDialect(),
               operands, into,
               elementTypes(operands.drop_front(2), {builder.getF32Type()}),
               body)
        ->getResult(0);
  };
  int splits = origin.getConfig().value_or(Config())[Key::SplitK];
  if (splits == 1)
    return contract(inputs, destination, epilogue);

  Destination partial =
      partialSums(builder.getContext(), destination.view, splits);
  Value sums = contract(
      inputs.take_front(2), partial,
      [](OpBuilder &, Location, ValueRange elements) { return elements[0]; });
  SmallVector<Viewed, 0> parts;
  for (int split : llvm::seq(splits))
    parts.push_back({sums, partOf(partial.view, split)});
  llvm::append_range(parts, inputs.drop_front(2));
  return buildMap(builder, loc, "sum", parts, destination,
                  [&](OpBuilder &inner, Location at, ValueRange elements) {
                    SmallVector<Value> rest = elements.drop_front(splits - 1);
                    rest.front() = elements.front();
                    for (Value part : elements.slice(1, splits - 1))
                      rest.front() =
                          arith::AddFOp::create(inner, at, rest.front(), part);
                    return epilogue(inner, at, rest);
                  });
}

Viewed convopt::buildPacked(OpBuilder &builder, Location loc, Viewed source,
                            unsigned merged, int64_t alignment) {
  View &from = source.view, packed{.dims = from.dims};
  packed.dims[Cols].pop_back_n(merged);
  auto lines = llvm::concat<Axis>(packed.dims[Batch], packed.dims[Rows],
                                  packed.dims[Cols]);
  from.dims[Cols].erase(from.dims[Cols].begin(),
                        from.dims[Cols].end() - merged);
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
