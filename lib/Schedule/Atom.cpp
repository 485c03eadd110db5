#include "convopt/Schedule/Atom.h"

using namespace convopt;
using tile::Operands;

std::optional<Operands> tile::tensorCoreOperands(ElementType element) {
  for (Operands operands : allOperands())
    if (infoOf(operands).element == element &&
        infoOf(operands).suitsTensorCores)
      return operands;
  return std::nullopt;
}

std::optional<Operands> tile::exactOperands(ElementType element) {
  for (Operands operands : allOperands())
    if (infoOf(operands).element == element && !infoOf(operands).isRounded)
      return operands;
  return std::nullopt;
}

/// Appends bases that spread `count` threads along `dim`, `step` apart, and
/// returns the distance that they span.
static int spread(llvm::SmallVectorImpl<Coord> &bases, Dim dim, int step,
                  int count) {
  for (count = llvm::PowerOf2Ceil(count); count > 1; count /= 2, step *= 2)
    bases.push_back(Coord::along(dim, step));
  return step;
}

/// An operand's rows are the accumulator's `dim`. Threads that differ across
/// that dimension share them.
template <typename Bases>
static Bases operandBases(Bases bases, Dim dim) {
  for (Coord &basis : bases)
    basis = {basis[dim], 0};
  return bases;
}

AtomLayouts convopt::mmaLayouts(Operands operands, Coord warps, int run) {
  AtomLayouts layouts;
  auto &[a, b, c] = layouts;
  Coord second = {run == 1 ? 8 : 1, 0};
  c.registers = {{0, 1}, second};
  c.lanes = {{0, 2}, {0, 4}};
  int rows = std::max(spread(c.lanes, Rows, run, 8), 16);
  spread(c.warps, Cols, 8, warps[Cols]);
  spread(c.warps, Rows, rows, warps[Rows]);

  // Whatever the type, four lanes hold a word each along the sum, twice over.
  int word = spread(a.registers, Cols, 1, 32 / infoOf(operands).bits);
  b.registers = a.registers;
  a.registers.append({second, {0, 4 * word}});
  b.registers.push_back({0, 4 * word});
  a.lanes = b.lanes = {{0, word}, {0, 2 * word}, {1, 0}, {2, 0}, {4, 0}};
  std::copy(c.lanes.begin() + 2, c.lanes.end(), a.lanes.begin() + 2);
  a.warps = operandBases(c.warps, Rows);
  b.warps = operandBases(c.warps, Cols);
  return layouts;
}

AtomLayouts convopt::slicedLayouts(AtomLayouts layouts, Operands operands,
                                   int rows, int count) {
  for (Layout *operand : {&layouts.a, &layouts.b})
    spread(operand->warps, Cols, sliceDepth(Atom::Mma, operands), count);
  spread(layouts.c.warps, Rows, rows, count);
  return layouts;
}

int convopt::runOf(const Layout &mma) {
  return std::max(mma.lanes[2][Rows], 1);
}

AtomLayouts convopt::fmaLayouts(Coord shape, Coord warps, Dim wide) {
  if (shape[wide] % (8 * warps[wide]) != 0)
    wide = across(wide);
  AtomLayouts layouts;
  auto &[a, b, c] = layouts;
  for (auto [dim, lanes] : {std::pair{wide, 8}, {across(wide), 4}}) {
    // Runs of four make 16-byte loads and stores of f32.
    int run = std::min(4, powerOfTwoIn(shape[dim] / (lanes * warps[dim])));
    int step = spread(c.registers, dim, 1, run);
    step = spread(c.lanes, dim, step, lanes);
    spread(c.warps, dim, step, warps[dim]);
  }
  // Shared memory serves a wide read in half the time if the lanes read in
  // pairs, which are one or two apart. So the two lowest bits of a lane's
  // number go different ways, and each operand has its pairs.
  std::rotate(&c.lanes[1], &c.lanes[3], &c.lanes[4]);
  a = {{}, operandBases(c.lanes, Rows), operandBases(c.warps, Rows)};
  b = {{}, operandBases(c.lanes, Cols), operandBases(c.warps, Cols)};
  return layouts;
}

AtomLayouts convopt::stackedFmaLayouts(Coord shape, Coord warps) {
  // The squarer a thread's patch, the fewer operands it reads.
  AtomLayouts layouts =
      fmaLayouts(shape, {1, warps[Cols]},
                 shape[Rows] * warps[Cols] > shape[Cols] ? Rows : Cols);
  spread(layouts.a.warps, Rows, shape[Rows], warps[Rows]);
  spread(layouts.b.warps, Rows, shape[Cols], warps[Rows]);
  spread(layouts.c.warps, Rows, shape[Rows], warps[Rows]);
  return layouts;
}

int convopt::sliceDepth(Atom atom, Operands operands) {
  // Tensor cores take 256 bits of each row, whatever the type.
  return infoOf(atom).usesTensorCores ? 256 / infoOf(operands).bits : 4;
}
