#include "convopt/Algebra/Layout.h"

#include "llvm/Support/MathExtras.h"

using namespace convopt;

static int bitsOf(ArrayRef<Coord> bases, Dim dim) {
  int bits = 0;
  for (Coord basis : bases)
    bits |= basis[dim];
  return bits;
}

static Coord sumOf(ArrayRef<Coord> bases, int number) {
  Coord place = {};
  for (auto [bit, basis] : llvm::enumerate(bases))
    if (number >> bit & 1)
      place = place + basis;
  return place;
}

Layout Layout::coalesced(Coord shape, Dim dim, int vector, int warps,
                         int span) {
  if (warps == 3 * kWarpgroupWarps) {
    // Any tile but their own is left to the first of them.
    int rows = shape[Rows] == 3 * kWarpgroupRows ? kWarpgroupRows : 0;
    Layout layout = coalesced({rows ? rows : shape[Rows], shape[Cols]}, dim,
                              vector, kWarpgroupWarps, span);
    layout.warps.append({{rows, 0}, {2 * rows, 0}});
    return layout;
  }
  SmallVector<Coord> steps, last;
  for (Dim next : {dim, across(dim)})
    for (int step = 1; step < powerOfTwoIn(shape[next]); step *= 2)
      (next == dim && step >= span ? last : steps)
          .push_back(Coord::along(next, step));
  steps.append(last);

  Layout layout;
  const Coord *step = steps.begin();
  auto take = [&](auto &bases, int count) {
    for (; count > 1; count /= 2)
      bases.push_back(step == steps.end() ? Coord{} : *step++);
  };
  take(layout.registers, std::min(vector, powerOfTwoIn(shape[dim])));
  take(layout.lanes, kWarpSize);
  take(layout.warps, warps);
  return layout;
}

Error Layout::verify(Coord shape) const {
  if (lanes.size() != 5)
    return makeError("a layout has 5 lane bits, not {0}", lanes.size());
  if (warps.size() > 5 || registers.size() > 8)
    return makeError("a layout has at most 5 warp bits and 8 register bits");
  if (llvm::is_contained(registers, Coord{}))
    return makeError("a register's basis must not be zero");
  if (shape[Rows] == 3 * kWarpgroupRows && warps.size() == 4 &&
      warps[2] == Coord{kWarpgroupRows, 0} &&
      warps[3] == Coord{2 * kWarpgroupRows, 0})
    shape[Rows] += kWarpgroupRows;
  Coord taken = {};
  for (Coord basis : llvm::concat<const Coord>(registers, lanes, warps)) {
    if (basis == Coord{})
      continue;
    Dim dim = basis[Rows] ? Rows : Cols;
    int step = basis[dim];
    if (basis[across(dim)] || step < 0 || !llvm::isPowerOf2_32(step) ||
        taken[dim] & step)
      return makeError(
          "basis [{0}, {1}] must be one bit that no other basis has",
          basis[Rows], basis[Cols]);
    if (step < shape[dim] && powerOfTwoIn(shape[dim]) <= step)
      return makeError("basis [{0}, {1}] does not divide a {2}x{3} tile evenly",
                       basis[Rows], basis[Cols], shape[Rows], shape[Cols]);
    taken[dim] |= step;
  }
  return Error::success();
}

Layout Layout::within(Coord shape) const {
  Layout result = *this;
  for (Coord &basis :
       llvm::concat<Coord>(result.registers, result.lanes, result.warps))
    if (basis[Rows] >= shape[Rows] || basis[Cols] >= shape[Cols])
      basis = {};
  llvm::erase(result.registers, Coord{});
  return result;
}

SmallVector<Coord, 10> Layout::threads() const {
  return llvm::to_vector<10>(llvm::concat<const Coord>(lanes, warps));
}

Coord Layout::originOf(int number) const { return sumOf(threads(), number); }

int Layout::threadBits(Dim dim) const {
  return bitsOf(lanes, dim) | bitsOf(warps, dim);
}

int Layout::idleThreadBits() const {
  int bits = 0;
  for (auto [bit, basis] : llvm::enumerate(threads()))
    bits |= (basis == Coord{}) << bit;
  return bits;
}

SmallVector<Coord> Layout::places(Coord shape) const {
  Layout fitted = within(shape);
  auto repeats = [&](Dim dim) {
    int taken = fitted.threadBits(dim) | bitsOf(fitted.registers, dim);
    return llvm::filter_to_vector(llvm::seq(shape[dim]),
                                  [&](int at) { return !(at & taken); });
  };
  SmallVector<Coord> result;
  auto columns = repeats(Cols);
  for (int row : repeats(Rows))
    for (int column : columns)
      for (int number : llvm::seq(1 << fitted.registers.size()))
        result.push_back(Coord{row, column} + sumOf(fitted.registers, number));
  return result;
}

int Layout::runLength(Coord shape, Dim dim) const {
  return powerOfTwoIn(threadBits(dim) | shape[dim]);
}

llvm::hash_code convopt::hash_value(const Layout &layout) {
  llvm::hash_code hash = 0;
  for (Coord basis :
       llvm::concat<const Coord>(layout.registers, layout.lanes, layout.warps))
    hash = llvm::hash_combine(hash, basis[Rows], basis[Cols]);
  return hash;
}
