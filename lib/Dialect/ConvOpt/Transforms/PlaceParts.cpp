// Makes concatenation free: each part gets the strides of the whole and an
// offset within it, so the kernel that computes the part writes it in place.
//
//   %a = conv(...)                  %a = conv(...)      at channel 0 of %y
//   %y = concat(%a, %argument)  =>  %b = copy(%argument)   at channel 64
//                                   %y = concat(%a, %b) {starts = <0, 64>}
//
// A tensor lies in one place, so a part is copied if it is a view, is returned,
// or lies in another concatenation already. Three rewrites make that rare. A
// slice that takes one part back out becomes that part. The pieces of a split
// that are joined again in order become the tensor that was split, as in YOLO.
// And parts that an earlier concatenation has joined become that one, as in
// DenseNet.

#include "convopt/Dialect/ConvOpt/Constants.h"
#include "convopt/Dialect/ConvOpt/Movement.h"
#include "convopt/Dialect/ConvOpt/SizeCache.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace convopt;

namespace {
/// A tensor that equals the first `count` of some parts, joined.
struct Run {
  Value tensor;
  size_t count = 0;
};
} // namespace

static Run piecesOfSplit(ValueRange parts, unsigned axis) {
  Storage first = storageOf(parts.front()), whole = storageOf(first.base);
  if (whole.sizes.size() != first.sizes.size())
    return {};
  Size start = 0;
  for (auto [index, part] : llvm::enumerate(parts)) {
    Storage piece = storageOf(part);
    Size length = std::exchange(piece.sizes[axis], whole.sizes[axis]);
    if (piece.base != whole.base || piece.sizes != whole.sizes ||
        piece.strides != whole.strides ||
        piece.offset != whole.offset + start * whole.strides[axis])
      return {};
    start += length;
    if (start == whole.sizes[axis])
      return {whole.base, index + 1};
  }
  return {};
}

static Run earlierConcatenation(ValueRange parts, unsigned axis) {
  Run run{parts.front(), 1};
  while (OpOperand *place = placeInConcatenation(run.tensor)) {
    auto earlier = cast<ConcatOp>(place->getOwner());
    // What was joined, whether or not it had to be copied.
    auto isSame = [](Value placed, Value part) {
      auto copy = placed.getDefiningOp<ElementwiseOp>();
      return placed == part ||
             (copy && copy.getBody()->without_terminator().empty() &&
              copy.getInputs() == ValueRange(part) &&
              copy.getMap(0).isIdentity());
    };
    ValueRange rest = earlier.getParts().drop_front();
    if (earlier.getAxis() != axis || place->getOperandNumber() != 0 ||
        !llvm::equal(rest, parts.drop_front(run.count).take_front(rest.size()),
                     isSame))
      break;
    run = {earlier, run.count + rest.size()};
  }
  return run;
}

static void joinRuns(ConcatOp concat) {
  SmallVector<Value> joined;
  for (ValueRange rest = concat.getParts(); !rest.empty();) {
    Run run = piecesOfSplit(rest, concat.getAxis());
    if (run.count < 2)
      run = earlierConcatenation(rest, concat.getAxis());
    joined.push_back(run.tensor);
    rest = rest.drop_front(run.count);
  }
  concat.getPartsMutable().assign(joined);
}

/// Has a slice that takes just one part of a concatenation read that part.
static void bypassConcatenations(func::FuncOp function) {
  for (auto slice : function.getOps<tensor::ExtractSliceOp>()) {
    auto concat = slice.getSource().getDefiningOp<ConcatOp>();
    if (!concat || concat.getStartsAttr())
      continue;
    Storage taken = storageOf(slice), whole = storageOf(concat);
    Size offset;
    for (Value part : concat.getParts()) {
      SmallVector<Size> sizes = sizesOf(part);
      if (part.getType() == slice.getType() && sizes == taken.sizes &&
          taken.strides == whole.strides && taken.offset == offset)
        slice.replaceAllUsesWith(part);
      offset += sizes[concat.getAxis()] * whole.strides[concat.getAxis()];
    }
  }
  tile::eraseDeadOps(function.front());
}

static bool canLieIn(ConcatOp concat, OpOperand &use, const Stages &stages) {
  Value part = use.get();
  Operation *op = part.getDefiningOp();
  // Work on weights alone is done ahead of the call, into memory that lasts.
  return isa_and_present<SizedOp>(op) && stages.at(part) == Stage::Call &&
         !placeInConcatenation(part) &&
         llvm::none_of(part.getUsers(), llvm::IsaPred<func::ReturnOp>) &&
         !llvm::is_contained(
             concat.getParts().take_front(use.getOperandNumber()), part);
}

void convopt::placeParts(func::FuncOp function,
                         function_ref<void(OpOperand &)> copy) {
  if (function.getOps<ConcatOp>().empty())
    return;
  bypassConcatenations(function);
  Stages stages = stagesOf(function.front());
  {
    SizeCache sizes(&function.front());
    for (ConcatOp concat : function.getOps<ConcatOp>()) {
      if (concat.getStartsAttr())
        continue;
      joinRuns(concat);
      SmallVector<Size> starts = {0};
      for (OpOperand &part : concat->getOpOperands()) {
        starts.push_back(starts.back() + sizesOf(part.get())[concat.getAxis()]);
        if (!canLieIn(concat, part, stages))
          copy(part);
      }
      starts.pop_back();
      MLIRContext *context = function.getContext();
      concat.setSizesAttr(tile::SizesAttr::get(context, sizesOf(concat)));
      concat.setStartsAttr(tile::SizesAttr::get(context, starts));
    }
  }
  tile::eraseDeadOps(function.front());
}
