// Each warp leaves the moments of its own rows, and so waits for no other. They
// lie by run of columns, then by tile, and then by warp. So a block's warps
// fill a sector together, and whoever merges one group's reads whole lines.

#include "Moments.h"

#include "convopt/Dialect/ConvOpt/Describe.h"

#include "mlir/IR/IRMapping.h"

#include <numeric>

using namespace convopt;

/// Storing a moment of fewer terms costs more than reading those again, unless
/// there are so few that a launch's latency hides it.
constexpr int kLeastTerms = 64, kFewMoments = 1 << 15;

/// The tiles along `product`'s batches and rows that make one of `image`, if
/// none holds pixels of two.
static std::optional<Size> tilesOfImage(ContractOp product, const Axis &image) {
  const View &result = product.getResultView();
  int height = (*product.getConfig())[Key::TileM];
  if (image.extent == 1)
    return result.extent(Batch) * result.extent(Rows).ceilDiv(height);

  // The outermost axis must count images, or equal parts of them.
  Dim outer = result.dims[Batch].empty() ? Rows : Batch;
  const Axis &first = result.dims[outer].front();
  std::optional<int64_t> step = first.stride.constant();
  if (!(step > 0) || !image.stride.isMultipleOf(*step))
    step.reset();
  Size parts = step ? image.stride.floorDiv(*step) : 1;
  if (first.stride * parts != image.stride ||
      first.extent != image.extent * parts)
    return std::nullopt;
  for (const Axis &inner : llvm::drop_begin(result.dims[outer]))
    parts *= inner.extent;
  if (outer == Batch)
    return parts * result.extent(Rows).ceilDiv(height);
  return parts.isMultipleOf(height) ? std::optional(parts.floorDiv(height))
                                    : std::nullopt;
}

static bool isTwin(Operation *op) {
  auto product = dyn_cast<ContractOp>(op);
  return product && product.getMoments() && product.getResult().use_empty() &&
         isa_and_present<ContractOp>(op->getPrevNode()) &&
         op->getPrevNode()->getOperands() == op->getOperands();
}

/// Copies `product`, with `count` more results that are `moments`.
static ValueRange buildTwin(ContractOp product, int run, size_t count,
                            const Destination &moments) {
  OpBuilder builder(product->getNextNode());
  SmallVector<Type> types = {product.getResult().getType()};
  types.append(count, moments.type);
  OperationState state(product.getLoc(), product->getName(),
                       product.getOperands(), types, product->getAttrs());
  for (Region &region : product->getRegions()) {
    IRMapping mapping;
    region.cloneInto(state.addRegion(), mapping);
  }
  auto twin = cast<ContractOp>(builder.create(state));
  auto repeated = [&](Attribute each) {
    return builder.getArrayAttr(SmallVector<Attribute>(count, each));
  };
  twin.setMoments(run);
  twin.setOtherViewsAttr(
      repeated(builder.getAttr<tile::ViewAttr>(moments.view.simplified())));
  twin.setOtherSizesAttr(
      repeated(tile::SizesAttr::get(builder.getContext(), moments.sizes)));
  return twin.getOthers();
}

std::optional<SmallVector<Viewed, 0>>
convopt::addMoments(Value tensor, const View &rows, bool hasSquares) {
  // The first of a back-to-back pair has no configuration.
  auto product = tensor.getDefiningOp<ContractOp>();
  if (!product || !givesMoments(product.getConfig().value_or(Config())) ||
      product->hasAttr(kBackToBackAttr) || !product.getOthers().empty() ||
      isTwin(product->getNextNode()))
    return std::nullopt;

  const View &result = product.getResultView();
  const Axis &channel = result.dims[Cols].back(),
             &group = rows.dims[Rows].back();
  Axis image =
      rows.dims[Rows].size() > 1 ? rows.dims[Rows].front() : Axis{"n", 1, 0};
  Size width = rows.extent(Batch);
  std::optional<int64_t> channels = (group.extent * width).constant();
  auto isBroadcast = [](const Axis &axis) { return axis.stride == 0; };
  // Each row must be one image's group of neighbouring channels, and the rows
  // must hold each of the product's elements once.
  if (rows.dims[Rows].size() > 2 || !rows.simplified().guards.empty() ||
      !(channels > 0) ||
      llvm::any_of(llvm::concat<const Axis>(rows.dims[Rows], rows.dims[Cols],
                                            rows.dims[Batch]),
                   isBroadcast) ||
      rows.extent(Rows) * rows.extent(Cols) * width !=
          convopt::product(sizesOf(tensor)) ||
      group.stride != channel.stride * width ||
      !channel.extent.isMultipleOf(*channels))
    return std::nullopt;
  std::optional<Size> tiles = tilesOfImage(product, image);
  if (!tiles)
    return std::nullopt;

  Config config = *product.getConfig();
  int run = std::gcd(*width.constant(), kMostMomentColumns),
      warps = config[Key::WarpsM], slots = llvm::PowerOf2Ceil(warps);
  // Columns beyond the channels are further pixels, as a transposed
  // convolution's phases are.
  Size runs = result.extent(Cols).floorDiv(run),
       down = result.extent(Rows).ceilDiv(config[Key::TileM]),
       line = result.extent(Batch) * down * slots, elements = runs * line;
  if (run * config[Key::TileM] / warps < kLeastTerms &&
      elements.range(tile::symbolRanges(product)).max > kFewMoments)
    return std::nullopt;
  View written, read;
  written.dims[Batch] = {{"z", result.extent(Batch), down * slots}};
  written.dims[Rows] = {{"tile", down, slots}, {"warp", slots, 1}};
  written.dims[Cols] = {{"run", runs, line}};
  read.dims[Rows] = {{"n", image.extent, *tiles * slots},
                     {"g", group.extent, width.floorDiv(run) * line}};
  read.dims[Cols] = {{"phase", result.extent(Cols).floorDiv(*channels),
                      *channels / run * line},
                     {"run", width.floorDiv(run), line},
                     {"tile", *tiles, slots},
                     {"warp", warps, 1}};
  Destination moments = {
      tensorType(elements, Float32Type::get(tensor.getContext())),
      {elements},
      written};
  return llvm::map_to_vector<0>(
      buildTwin(product, run, 2 + hasSquares, moments),
      [&](Value total) { return Viewed{total, read}; });
}

void convopt::replaceByTwins(Block &block) {
  for (Operation &op : block)
    if (isTwin(&op))
      op.getPrevNode()->getResult(0).replaceAllUsesWith(op.getResult(0));
}
