#include "ViewBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

Value convopt::convertFloat(OpBuilder &builder, Location loc, Value value,
                            Type type) {
  if (value.getType() == type)
    return value;
  if (type.isF32())
    return arith::ExtFOp::create(builder, loc, type, value);
  return arith::TruncFOp::create(builder, loc, type, value);
}

/// The region takes `arguments`, and an element of each input but the first
/// `skip`.
template <typename Op>
static Op buildOp(OpBuilder &builder, Location loc, StringRef label,
                  ArrayRef<Viewed> inputs, const Destination &destination,
                  SmallVector<Type> arguments, size_t skip,
                  RegionBuilder body) {
  auto attrOf = [&](const View &view) {
    return builder.getAttr<tile::ViewAttr>(view.simplified());
  };
  SmallVector<Value> bases;
  SmallVector<Attribute> views;
  for (const Viewed &input : inputs) {
    bases.push_back(input.base);
    views.push_back(attrOf(input.view));
  }
  typename Op::Properties properties;
  properties.label = builder.getStringAttr(label);
  properties.views = builder.getArrayAttr(views);
  properties.result_view = attrOf(destination.view);
  properties.sizes =
      tile::SizesAttr::get(builder.getContext(), destination.sizes);
  auto op = Op::create(builder, loc, destination.type, bases, properties);

  for (Value base : llvm::drop_begin(bases, skip))
    arguments.push_back(getElementTypeOrSelf(base));
  OpBuilder::InsertionGuard guard(builder);
  Block *block =
      builder.createBlock(&op.getRegion(), {}, arguments,
                          SmallVector<Location>(arguments.size(), loc));
  YieldOp::create(builder, loc, body(builder, loc, block->getArguments()));
  return op;
}

MapOp convopt::buildMap(OpBuilder &builder, Location loc, StringRef label,
                        ArrayRef<Viewed> inputs, const Destination &destination,
                        RegionBuilder body) {
  return buildOp<MapOp>(builder, loc, label, inputs, destination, {}, 0, body);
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

Value convopt::buildContraction(OpBuilder &builder, TunableOp origin,
                                ArrayRef<Viewed> inputs,
                                const Destination &destination,
                                RegionBuilder epilogue) {
  Location loc = origin.getLoc();
  auto contract = [&](ArrayRef<Viewed> operands, const Destination &into,
                      RegionBuilder body) {
    auto op =
        buildOp<ContractOp>(builder, loc, origin->getName().stripDialect(),
                            operands, into, {builder.getF32Type()}, 2, body);
    for (StringRef name : {StringRef("precision"), StringRef("config"),
                           StringRef(tile::kOriginAttr)})
      if (Attribute value = origin->getAttr(name))
        op->setAttr(name, value);
    return op.getResult();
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
  for (int split : llvm::seq(splits)) {
    View &view = parts.emplace_back(Viewed{sums, partial.view}).view;
    view.offset = view.dims[Batch].front().stride * split;
    view.dims[Batch].erase(view.dims[Batch].begin());
  }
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
