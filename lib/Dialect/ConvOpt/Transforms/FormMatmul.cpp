// Turns convopt.matmul into convopt.contract.
//
// An operand that is packed is first copied into lines along the sum, each of
// which starts at a multiple of 16 bytes. TMA and wide copies can take that,
// whatever the operand's strides and type were.
//
// With `swap_ab`, the contraction is that of the transposes. Its tiles' sides
// are not alike: wgmma's rows come in 64s and its columns in 16s, and a cluster
// shares only the second operand.
//
// With a gate, `b` is viewed with its halves interleaved, so that each thread
// gets both sums of its outputs.

#include "Form.h"

#include "convopt/Dialect/Tile/ElementTypes.h"
#include "convopt/Schedule/Description.h"

#include "mlir/IR/TypeUtilities.h"

using namespace convopt;

/// What is broadcast is copied only once.
static Viewed packed(OpBuilder &builder, Location loc, Viewed operand) {
  auto batches = operand.view.dims[Batch];
  for (Axis &axis : operand.view.dims[Batch])
    if (axis.stride == 0)
      axis.extent = 1;
  Viewed copy =
      buildPacked(builder, loc, operand, /*merged=*/1,
                  16 / tile::bytesOf(getElementTypeOrSelf(operand.base)));
  for (auto [axis, given] : llvm::zip_equal(copy.view.dims[Batch], batches))
    if (given.stride == 0)
      axis = given;
  return copy;
}

static void packOperands(OpBuilder &builder, Location loc, const Config &config,
                         MutableArrayRef<Viewed> operands) {
  Size terms = operands.front().view.extent(Cols);
  for (auto [operand, key] :
       llvm::zip_equal(operands, std::array{Key::PackA, Key::PackB})) {
    if (!config[key])
      continue;
    operand = packed(builder, loc, operand);
    // The sum runs over the padding only if both have it.
    if (!config[Key::PackA] || !config[Key::PackB])
      operand.view.dims[Cols].back().extent = terms;
  }
}

Value convopt::formMatmul(OpBuilder &builder, MatmulOp matmul,
                          const Epilogue &epilogue) {
  SmallVector<Size> sizes = matmul.inferSizes();
  size_t rank = sizes.size();
  if (epilogue.isGated())
    sizes.back() = sizes.back().floorDiv(2);
  View c = coordinatesOf(sizes);
  for (size_t axis : llvm::seq(rank - 2))
    c.dims[Batch].push_back(
        coordinate("b" + std::to_string(axis), sizes[axis], axis));
  c.dims[Rows] = {coordinate("m", sizes[rank - 2], rank - 2)};
  c.dims[Cols] = {coordinate("n", sizes[rank - 1], rank - 1)};

  auto viewOf = [&](Value tensor, std::pair<unsigned, unsigned> axes,
                    const char *rows) {
    Storage storage = storageOf(tensor);
    View view{.offset = storage.offset};
    size_t missing = rank - storage.sizes.size();
    for (auto [axis, batch] : llvm::enumerate(c.dims[Batch])) {
      bool broadcast = axis < missing || storage.sizes[axis - missing] == 1;
      view.dims[Batch].push_back(
          {batch.name, batch.extent,
           broadcast ? 0 : storage.strides[axis - missing]});
    }
    view.dims[Rows] = {
        {rows, storage.sizes[axes.first], storage.strides[axes.first]}};
    view.dims[Cols] = {
        {"k", storage.sizes[axes.second], storage.strides[axes.second]}};
    return Viewed{storage.base, view};
  };
  SmallVector<Viewed, 0> inputs = {
      viewOf(matmul.getA(), matmul.getAAxes(), "m"),
      viewOf(matmul.getB(), matmul.getBAxes(), "n")};

  // Batches that share one `b` are only more rows, and rows fill tiles better.
  if (llvm::all_of(inputs[1].view.dims[Batch],
                   [](const Axis &axis) { return axis.stride == 0; })) {
    for (View *view : {&inputs[0].view, &c}) {
      view->dims[Batch].append(view->dims[Rows]);
      view->dims[Rows] = std::exchange(view->dims[Batch], {});
    }
    inputs[1].view.dims[Batch].clear();
  }
  SmallVector<NamedAttribute, 1> attributes;
  if (epilogue.isGated()) {
    auto &rows = inputs[1].view.dims[Rows];
    Size step = rows.front().stride;
    rows = {{"no", sizes.back().floorDiv(tile::kGateColumns),
             step * tile::kGateColumns},
            {"half", 2, step * sizes.back()},
            {"n", tile::kGateColumns, step}};
    attributes.emplace_back("gated", builder.getUnitAttr());
  }
  Config config = matmul.getConfig().value_or(Config());
  packOperands(builder, matmul.getLoc(), config, inputs);
  if (config[Key::SwapAB] && !epilogue.isGated()) {
    std::swap(inputs[0], inputs[1]);
    std::swap(c.dims[Rows], c.dims[Cols]);
  }
  inputs.append(epilogue.inputs(c));
  return buildContraction(builder, matmul, inputs, epilogue.destination(c),
                          epilogue, attributes);
}
