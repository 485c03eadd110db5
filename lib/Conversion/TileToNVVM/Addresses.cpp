#include "Addresses.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace convopt;
using namespace convopt::tile;

/// Set in every fixed line's word, and in that of a step that does not exist.
constexpr int kNoStepBit = 31;
/// The offsets that an asynchronous copy can hold in its own instruction.
constexpr int kCopyImmediates = 1024;
/// The four threads of a tensor core's row differ in so many bits.
constexpr int kMostLookUpBits = 2;

//===----------------------------------------------------------------------===//
// ViewAddresses
//===----------------------------------------------------------------------===//

Placement::Placement(GlobalAccess access)
    : view(access.getView()), base(access.getTensor()),
      elementBytes(bytesOf(access.getTensor().getType().getElementType())),
      batch(access.getBatch()), row(access.getRow()), col(access.getCol()),
      enable(access.getEnable()), end(access.getEnd()),
      paged(base.getDefiningOp<PagedOp>()),
      fitsInt32(view.fitsInt32(symbolRanges(access))) {
  if (access.getStep())
    step = Dim(*access.getStep());
  if (step && isa<CopyOp>(access))
    immediates = kCopyImmediates;
}

Placement::Placement(GatherOp gather)
    : view(gather.getView()), base(gather.getBuffer()),
      elementBytes(bytesOf(gather.getType().getElementType())),
      batch(gather.getBatch()), col(gather.getCol()), step(Cols),
      slot(gather.getSlot()),
      slotElements(gather.getBuffer().getType().getLayout().bytes() /
                   elementBytes) {}

Placement::Placement(OffsetsOp offsets)
    : view(offsets.getView()), elementBytes(1), batch(offsets.getBatch()),
      row(offsets.getRow()), col(offsets.getCol()) {}

Placement::Placement(UpdateOp update)
    : view(update.getView()), base(update.getBuffer()), elementBytes(1),
      batch(update.getBatch()), row(update.getBody()->getArgument(1)),
      col(update.getCol()) {}

ViewAddresses::ViewAddresses(Emitter &emitter, Placement placement, Coord shape,
                             const Layout &layout)
    : emitter(emitter), access(std::move(placement)), view(access.view),
      shape(shape), layout(layout),
      offsetType(emitter.getIntegerType(access.fitsInt32 ? 32 : 64)),
      stepping(access.step.value_or(view.closestDim())),
      fixed(across(stepping)) {
  batch = decode(Batch, emitter.intOf(access.batch));
  batch.offset =
      emitter.add(batch.offset, emitter.size(view.offset, offsetType));
  for (auto [sum, guard] : llvm::zip_equal(batch.sums, view.guards))
    sum = emitter.add(sum, emitter.size(guard.offset, emitter.getI32Type()));
  for (auto [dim, index] : {std::pair{Rows, access.row}, {Cols, access.col}}) {
    tileOrigin[dim] =
        index ? emitter.multiply(emitter.intOf(index), shape[dim]) : Int();
    threadOrigin[dim] = emitter.origin(layout, dim);
  }
  if (access.slot)
    batch.offset =
        emitter.add(batch.offset, emitter.multiply(emitter.intOf(access.slot),
                                                   access.slotElements));
  if (access.end && access.step && !access.paged) {
    shift = emitter.shiftTo(access.end, shape[stepping]);
    batch.offset = emitter.add(
        batch.offset,
        emitter.multiply(shift, view.dims[stepping].front().stride * -1,
                         offsetType));
  }
  chooseTapBits();
}

bool ViewAddresses::involves(unsigned guard, Dim dim) const {
  return llvm::any_of(view.dims[dim],
                      [&](const Axis &axis) { return axis.weight(guard); });
}

void ViewAddresses::chooseTapBits() {
  int used = 0;
  for (unsigned guard : llvm::seq(view.guards.size())) {
    if (!involves(guard, Rows) || !involves(guard, Cols))
      continue;
    ArrayRef<Axis> axes = view.dims[stepping];
    auto weighs = [&](const Axis &axis) { return axis.weight(guard) != 0; };
    const Axis *axis = llvm::find_if(axes, weighs);
    int64_t taps = axis->extent.constant().value_or(kMaxExtent);
    if (access.step && llvm::count_if(axes, weighs) == 1 &&
        used + taps <= kNoStepBit) {
      tapBits.push_back({guard, unsigned(axis - axes.begin()), used});
      used += taps;
    } else {
      compared.push_back(guard);
    }
  }
}

ViewAddresses::Position ViewAddresses::decode(Dim dim, Int index) {
  ArrayRef<Axis> axes = view.dims[dim];
  Position position;
  position.digits.resize(axes.size());
  position.sums.resize(view.guards.size());
  for (size_t i : llvm::reverse(llvm::seq(axes.size()))) {
    Int &digit = position.digits[i] = index;
    if (i > 0)
      std::tie(index, digit) = emitter.divide(index, axes[i].extent);
    position.offset = emitter.add(
        position.offset, emitter.multiply(digit, axes[i].stride, offsetType));
    for (auto [guard, sum] : llvm::enumerate(position.sums))
      sum = emitter.add(sum, emitter.multiply(digit, axes[i].weight(guard)));
  }
  return position;
}

/// The largest that the thread's origin can be is all of its bits.
Value ViewAddresses::inRange(Dim dim, int place) {
  auto index = [&] {
    return emitter.add(emitter.add(tileOrigin[dim], threadOrigin[dim]),
                       {{}, place});
  };
  if (access.end && dim == access.step.value_or(Rows))
    return emitter.below(emitter.add(index(), emitter.multiply(shift, -1)),
                         emitter.intOf(access.end));
  Size extent = view.extent(dim);
  if (view.dims[dim].empty() || extent.isMultipleOf(shape[dim]))
    return {};
  // A source may end whole tiles before the destination that it is padded to.
  if (std::optional<int64_t> end = extent.constant();
      end && access.step && place + layout.threadBits(dim) < *end % shape[dim])
    return {};
  return emitter.below(index(), emitter.size(extent, emitter.getI32Type()));
}

Value ViewAddresses::holds(unsigned guard, Int sum) {
  return emitter.below(
      sum, emitter.size(view.guards[guard].extent, emitter.getI32Type()));
}

Value ViewAddresses::wordOf(Dim dim, const Line &line) {
  auto select = [&](Value condition, Value yes, Value no) -> Value {
    return condition ? arith::SelectOp::create(emitter, condition, yes, no)
                     : yes;
  };
  Value word = emitter.i32(dim == fixed ? 1u << kNoStepBit : 0);
  for (auto [guard, index, firstBit] : tapBits) {
    const Axis &axis = view.dims[stepping][index];
    if (dim == stepping) {
      Value bit = arith::ShLIOp::create(emitter, emitter.i32(1 << firstBit),
                                        emitter.valueOf(line.digits[index]));
      word = arith::OrIOp::create(emitter, word, bit);
      continue;
    }
    for (int64_t tap : llvm::seq(*axis.extent.constant())) {
      Value inside = holds(
          guard, emitter.add(line.sums[guard], {{}, tap * axis.weight(guard)}));
      word = arith::OrIOp::create(
          emitter, word,
          select(inside, emitter.i32(0), emitter.i32(1 << (firstBit + tap))));
    }
  }
  return select(line.exists, word,
                emitter.i32(dim == fixed ? -1 : 1u << kNoStepBit));
}

/// The offset of the index that is this thread's origin past `first`. The few
/// threads that differ choose among constants. Those repeat with the view's
/// inner axes, so a whole tile takes only a few such choices.
Int ViewAddresses::lookUp(Dim dim, int64_t first) {
  int64_t common = view.offsetAt(dim, first);
  auto choose = [&](auto &self, int64_t index, int bits) -> Value {
    if (bits == 0)
      return emitter.i32(view.offsetAt(dim, index) - common);
    int bit = powerOfTwoIn(bits);
    Value own = arith::AndIOp::create(emitter, threadOrigin[dim].value,
                                      emitter.i32(bit)),
          with = self(self, index + bit, bits - bit),
          without = self(self, index, bits - bit);
    return arith::SelectOp::create(emitter, emitter.isEqual(own, bit), with,
                                   without);
  };
  return {choose(choose, first, layout.threadBits(dim)), common};
}

/// A thread looks a page up once for all of its lines in that page.
void ViewAddresses::findInPage(Line &line, int place) {
  PagedOp paged = access.paged;
  int page = paged.getLength(),
      length = std::min(page, powerOfTwoIn(shape[stepping]));
  const Size &stride = view.dims[stepping].front().stride;
  auto [outer, inner] = emitter.divide(threadOrigin[stepping], length);
  if (layout.threadBits(stepping) < length)
    outer = {};
  Value enable = emitter.scalars.lookupOrNull(access.enable);

  auto [entry, isNew] = runs.try_emplace(place & -length);
  Line &run = entry->second;
  if (isNew) {
    Int first = emitter.add(
        emitter.add(tileOrigin[stepping], emitter.multiply(outer, length)),
        {{}, entry->first});
    auto [number, within] = emitter.divide(first, page);
    const View &table = paged.getView();
    Type wide = emitter.getI64Type();
    Int cell = emitter.add(
        emitter.add(emitter.size(table.offset, wide),
                    emitter.multiply(emitter.intOf(paged.getRow()),
                                     table.dims[Batch][0].stride, wide)),
        emitter.multiply(number, table.dims[Cols][0].stride, wide));
    Value listed =
        loadOrFill(
            emitter,
            {emitter.advance(emitter.scalars.lookup(paged.getTable()), cell,
                             sizeof(int32_t)),
             emitter.both(emitter.below(first, emitter.intOf(access.end)),
                          enable)},
            {emitter.getI32Type(), 1}, /*fill=*/0,
            !emitter.fresh.contains(paged.getTable()))
            .front();
    run.exists = emitter.both(
        emitter.below({listed},
                      emitter.size(paged.getPages(), emitter.getI32Type())),
        enable);
    run.moving =
        emitter.add(emitter.multiply({listed}, paged.getStride(), offsetType),
                    emitter.multiply(within, stride, offsetType));
  }
  line.moving = run.moving;
  line.fixed = emitter.multiply(emitter.add(inner, {{}, place % length}),
                                stride, offsetType);
  line.exists = emitter.both(run.exists, inRange(stepping, place));
}

const ViewAddresses::Line &ViewAddresses::lineAt(Dim dim, int place) {
  auto [entry, isNew] = lines[dim].try_emplace(place);
  Line &line = entry->second;
  if (!isNew)
    return line;
  if (access.paged && dim == stepping) {
    findInPage(line, place);
    return line;
  }

  // The index is the tile's origin, plus a multiple of the threads' period,
  // plus what lies within one period. Parts that cannot carry are decoded
  // apart, and so stay uniform, constant and loop-invariant. The period must
  // divide the tile, which three warpgroups fill at once.
  int period =
      std::min<int>(llvm::NextPowerOf2(layout.threadBits(dim)), shape[dim]);
  Int high = tileOrigin[dim], middle = {{}, place - place % period};
  Int low = emitter.add(threadOrigin[dim], {{}, place % period});
  bool splitsAtTile = view.splitsAt(dim, shape[dim]),
       splitsAtPeriod = view.splitsAt(dim, period);
  if (access.slot && dim == stepping && view.guards.empty() &&
      !splitsAtPeriod && (splitsAtTile || !high.value) &&
      llvm::popcount<unsigned>(layout.threadBits(dim)) <= kMostLookUpBits) {
    line.fixed = lookUp(dim, std::exchange(high.constant, 0) + place);
    line.moving = decode(dim, high).offset;
    line.exists = inRange(dim, place);
    return line;
  }
  if (!splitsAtPeriod)
    low = emitter.add(low, std::exchange(middle, {}));
  if (!splitsAtTile)
    high = emitter.add(high, std::exchange(splitsAtPeriod ? middle : low, {}));

  Position parts[] = {decode(dim, high), decode(dim, low), decode(dim, middle)};
  line.moving = parts[0].offset;
  line.fixed = emitter.add(parts[1].offset, parts[2].offset);
  line.digits.resize(view.dims[dim].size());
  line.sums =
      dim == fixed ? batch.sums : SmallVector<Int, 3>(view.guards.size());
  for (const Position &part : parts) {
    for (auto [digit, addend] : llvm::zip_equal(line.digits, part.digits))
      digit = emitter.add(digit, addend);
    for (auto [sum, addend] : llvm::zip_equal(line.sums, part.sums))
      sum = emitter.add(sum, addend);
  }
  if (dim == fixed)
    line.fixed = emitter.add(
        emitter.add(std::exchange(line.moving, {}), batch.offset), line.fixed);

  line.exists = inRange(dim, place);
  if (dim == stepping && access.enable)
    line.exists =
        emitter.both(line.exists, emitter.scalars.lookup(access.enable));
  for (unsigned guard : llvm::seq(view.guards.size())) {
    if (dim == fixed && !involves(guard, stepping))
      line.exists = emitter.both(line.exists, holds(guard, line.sums[guard]));
    if (dim == stepping && involves(guard, stepping) && !involves(guard, fixed))
      line.exists = emitter.both(
          line.exists,
          holds(guard, emitter.add(line.sums[guard], batch.sums[guard])));
  }
  if (!tapBits.empty())
    line.word = wordOf(dim, line);
  return line;
}

Coord ViewAddresses::canonical(Coord place) const {
  for (Dim dim : {Rows, Cols})
    if (view.dims[dim].empty())
      place[dim] = 0;
  return place;
}

Int ViewAddresses::offsetAt(Coord place) {
  const Line &line = lineAt(fixed, place[fixed]),
             &step = lineAt(stepping, place[stepping]);
  return emitter.add(emitter.add(line.fixed, step.fixed), step.moving);
}

ViewAddresses::Address ViewAddresses::at(Coord place, int back) {
  const Line &line = lineAt(fixed, place[fixed]),
             &step = lineAt(stepping, place[stepping]);
  int bytes = access.elementBytes;
  Int offset = emitter.add(emitter.add(line.fixed, step.fixed),
                           {{}, step.moving.constant - back});
  // A constant that a copy cannot hold would be added in 64 bits at each step.
  int64_t immediate = offset.constant % (access.immediates / bytes);
  if (offset.constant != immediate)
    offset = {emitter.valueOf({offset.value, offset.constant - immediate},
                              offsetType),
              immediate};
  Value pointer =
      emitter.advance(emitter.scalars.lookup(access.base),
                      emitter.add(offset, {step.moving.value}), bytes);

  Value exists = tapBits.empty()
                     ? emitter.both(line.exists, step.exists)
                     : emitter.below({arith::AndIOp::create(emitter, line.word,
                                                            step.word)},
                                     {{}, 1});
  for (unsigned guard : compared)
    exists = emitter.both(
        exists, holds(guard, emitter.add(line.sums[guard], step.sums[guard])));
  return {pointer, exists};
}

//===----------------------------------------------------------------------===//
// SharedAddresses
//===----------------------------------------------------------------------===//

Value tile::slotOf(Emitter &emitter, GatherOp gather) {
  return emitter.advance(
      emitter.scalars.lookup(gather.getBuffer()),
      emitter.multiply(emitter.intOf(gather.getSlot()),
                       gather.getBuffer().getType().getLayout().bytes()),
      1);
}

SharedAddresses::SharedAddresses(Emitter &emitter,
                                 TypedValue<SharedType> buffer, Int slot,
                                 const Layout &layout)
    : emitter(emitter), shared(buffer.getType().getLayout()),
      base(emitter.scalars.lookup(buffer)),
      slotOffset(emitter.multiply(slot, shared.bytes())) {
  int width = shared.panelWidth();
  Int along = emitter.origin(layout, shared.contiguous), panel;
  if (layout.threadBits(shared.contiguous) >= width)
    std::tie(panel, along) = emitter.divide(along, width);
  panelOffset = emitter.multiply(panel, shared.panelBytes());

  Int line = emitter.origin(layout, across(shared.contiguous));
  threadOffset = emitter.multiply(
      emitter.add(emitter.multiply(line, width), along), shared.elementBytes);
  if (Swizzle swizzle = shared.swizzle; swizzle.bits && threadOffset.value) {
    Value source = arith::ShRUIOp::create(
        emitter, threadOffset.value, emitter.i32(swizzle.from - swizzle.to));
    source =
        arith::AndIOp::create(emitter, source, emitter.i32(swizzle.mask()));
    threadOffset.value =
        arith::XOrIOp::create(emitter, threadOffset.value, source);
  }
  for (Coord basis : layout.threads())
    threadBits |= shared.swizzle.bits ? shared.offsetInPanel(basis) : 0;
}

Value SharedAddresses::at(Coord place) {
  int flips = shared.offsetInPanel(place) & threadBits;
  Value &pointer = flipped[flips];
  if (!pointer) {
    Int offset = threadOffset;
    if (flips)
      offset.value =
          arith::XOrIOp::create(emitter, offset.value, emitter.i32(flips));
    pointer = emitter.advance(base, emitter.add(offset, panelOffset), 1);
    pointer = emitter.advance(pointer, {slotOffset.value}, 1);
  }
  return emitter.advance(
      pointer, {{}, slotOffset.constant + shared.offsetOf(place) - flips}, 1);
}

/// The products of `slot` and `next`, which is the other slot, with constants.
static llvm::MapVector<Value, SmallVector<arith::MulIOp>>
offsetsBySize(Value slot, Value next) {
  llvm::MapVector<Value, SmallVector<arith::MulIOp>> offsets;
  for (Value either : {slot, next})
    for (Operation *user : either.getUsers())
      if (auto product = dyn_cast<arith::MulIOp>(user);
          product && matchPattern(product.getRhs(), m_Constant()))
        offsets[product.getRhs()].push_back(product);
  return offsets;
}

static void carryOffsets(scf::ForOp loop) {
  IRRewriter rewriter(loop);
  for (unsigned index : llvm::seq(loop.getNumRegionIterArgs())) {
    Value first = loop.getInitArgs()[index];
    auto next = loop.getYieldedValues()[index].getDefiningOp<arith::XOrIOp>();
    if (!next || next.getLhs() != loop.getRegionIterArg(index) ||
        !matchPattern(next.getRhs(), m_One()) || !matchPattern(first, m_Zero()))
      continue;
    for (const auto &[bytes, products] : offsetsBySize(next.getLhs(), next)) {
      auto toggle = [&](OpBuilder &builder, Location loc,
                        ArrayRef<BlockArgument> offset) -> SmallVector<Value> {
        builder.setInsertionPoint(next);
        Value other = arith::XOrIOp::create(builder, loc, offset[0], bytes);
        for (arith::MulIOp product : products)
          product.replaceAllUsesWith(
              product.getLhs() == next ? other : Value(offset[0]));
        return {other};
      };
      loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
          rewriter, first, /*replaceInitOperandUsesInLoop=*/false, toggle));
    }
  }
}

void tile::carrySlotOffsets(Block &thread) { thread.walk(carryOffsets); }
