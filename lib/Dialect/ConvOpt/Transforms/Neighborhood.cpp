#include "Neighborhood.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace convopt;

/// A patch has at most two warpgroups' rows of pixels.
constexpr int64_t kMostPatch = 128;
/// A warp takes so many rows, and a step at least so many keys.
constexpr int64_t kGranule = 16;
/// Loading a key costs about as much as multiplying it with so many rows.
constexpr int64_t kLoadRows = 64;

Neighborhood::Cut::Cut(const Neighbors &neighbors, int64_t patch)
    : Neighbors(neighbors), patch(patch),
      patches(llvm::divideCeil(extent, dilation * patch)) {
  // The windows of the pixels between these move as their patches do.
  int64_t end = 0, border = (kernel + patch) * dilation;
  for (int64_t pixel = 0; pixel < extent;
       pixel = pixel == border ? std::max(pixel + 1, extent - border)
                               : pixel + 1) {
    int64_t start = windowStart(pixel) - patchStart(pixel);
    before = std::max(before, -start);
    end = std::max(end, start + kernel);
  }
  halo = before + end;
}

int64_t Neighborhood::Cut::windowStart(int64_t pixel) const {
  int64_t length = llvm::divideCeil(extent - pixel % dilation, dilation);
  return std::clamp<int64_t>(pixel / dilation - kernel / 2, 0, length - kernel);
}

Neighborhood::Neighborhood(AttentionOp op, int64_t group) {
  std::vector<SmallVector<Cut, 3>> choices(1);
  auto pixelsOf = [](ArrayRef<Cut> some) {
    return llvm::product_of(llvm::map_range(some, std::mem_fn(&Cut::patch)));
  };
  for (const AttentionOp::Neighbors &axis : op.getNeighbors()) {
    auto earlier = std::exchange(choices, {});
    for (int64_t patch = 1;
         patch <= kMostPatch && (patch - 1) * axis.dilation < axis.extent;
         ++patch) {
      Cut next(axis, patch);
      for (const auto &choice : earlier)
        if (pixelsOf(choice) * patch <= kMostPatch)
          choices.emplace_back(choice).push_back(next);
    }
  }
  auto costOf = [&](ArrayRef<Cut> choice) {
    int64_t patches = 1, keys = 1;
    for (const Cut &each : choice)
      patches *= each.patches, keys *= each.halo;
    return double(patches) * double(llvm::alignTo(keys, kGranule)) *
           double(llvm::alignTo(pixelsOf(choice) * group, kGranule) +
                  kLoadRows);
  };
  cuts = *std::ranges::min_element(choices, {}, costOf);
}

void Neighborhood::cut(View &view, Dim dim, bool isHalo) const {
  if (cuts.empty())
    return;
  auto &axes = view.dims[dim];
  Axis pixels = axes.front();
  auto *next = axes.erase(axes.begin());
  int64_t pitch = *pixels.extent.constant();
  for (auto [number, each] : llvm::enumerate(cuts)) {
    pitch /= each.extent;
    int64_t start = isHalo ? -each.before * each.dilation : 0;
    unsigned inImage = view.addGuard(start, each.extent);
    view.offset += pixels.stride * (start * pitch);
    auto digit = [&](StringRef name, int64_t count, int64_t step) {
      Axis axis = {name.str() + std::to_string(number), count,
                   pixels.stride * (step * pitch), pixels.weights};
      for (int64_t &weight : axis.weights)
        weight *= step * pitch;
      axis.setWeight(inImage, step);
      return axis;
    };
    // The half of V stays the last.
    auto &batch = view.dims[Batch];
    batch.insert(batch.end() - 1,
                 {digit("patch", each.patches, each.patch * each.dilation),
                  digit("phase", each.dilation, 1)});
    next = axes.insert(next, digit(pixels.name, isHalo ? each.halo : each.patch,
                                   each.dilation)) +
           1;
  }
}

Value Neighborhood::tabulate(
    OpBuilder &builder, Location loc, int64_t Cut::*extent,
    function_ref<int64_t(const Cut &, int64_t)> field) const {
  std::vector<int32_t> places = {0};
  for (const Cut &each : cuts)
    for (uint64_t outer : std::exchange(places, {}))
      for (int64_t index : llvm::seq(each.*extent))
        places.push_back(int32_t((outer << fieldBits()) + field(each, index)));
  return arith::ConstantOp::create(builder, loc,
                                   builder.getI32TensorAttr(places));
}

Value Neighborhood::buildPlaces(OpBuilder &builder, Location loc) const {
  // With the field's top bit set, a subtraction borrows from no other field.
  return tabulate(builder, loc, &Cut::halo, [&](const Cut &, int64_t key) {
    return key + (int64_t(1) << (fieldBits() - 1));
  });
}

Value Neighborhood::buildStarts(OpBuilder &builder, Location loc) const {
  return tabulate(
      builder, loc, &Cut::extent, [](const Cut &each, int64_t pixel) {
        return each.windowStart(pixel) - each.patchStart(pixel) + each.before;
      });
}

Value Neighborhood::buildIsInWindow(ImplicitLocOpBuilder &builder, Value place,
                                    Value start) const {
  using namespace arith;
  uint64_t tops = 0, lasts = 0;
  for (const Cut &each : cuts) {
    tops = (tops << fieldBits()) + (uint64_t(1) << (fieldBits() - 1));
    lasts = (lasts << fieldBits()) + each.kernel - 1;
  }
  auto number = [&](uint64_t bits) -> Value {
    return ConstantIntOp::create(builder, int32_t(bits), 32);
  };
  // A field keeps its top bit unless its distance is negative.
  Value fromFirst = SubIOp::create(builder, place, start),
        toLast = SubIOp::create(builder, number(2 * tops + lasts), fromFirst),
        both = AndIOp::create(builder, fromFirst, toLast), all = number(tops);
  return CmpIOp::create(builder, CmpIPredicate::eq,
                        AndIOp::create(builder, both, all), all);
}
