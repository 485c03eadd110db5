#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace convopt;
using namespace convopt::tile;

constexpr int kWordBytes = 4;

Emitter::Emitter(Location loc, Block *entry)
    : ImplicitLocOpBuilder(loc, loc.getContext()), entry(entry) {
  setInsertionPointToStart(entry);
  thread = threadInRole = NVVM::ThreadIdXOp::create(*this, getI32Type());
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

Value Emitter::constant(int64_t value, Type type) {
  Value &known = constants[{value, type}];
  if (!known) {
    InsertionGuard guard(*this);
    setInsertionPoint(thread.getDefiningOp());
    APInt bits = APInt(64, value).trunc(type.getIntOrFloatBitWidth());
    known = arith::ConstantOp::create(*this, getIntegerAttr(type, bits));
  }
  return known;
}

Int Emitter::intOf(Value original) {
  APInt value;
  if (matchPattern(original, m_ConstantInt(&value)))
    return {{}, value.getSExtValue()};
  return {scalars.lookup(original)};
}

Int Emitter::size(const Size &size, Type type) {
  if (std::optional<int64_t> value = size.constant())
    return {{}, *value};
  if (!llvm::is_contained(parameters, size)) {
    parameters.push_back(size);
    entry->addArgument(getI64Type(), getLoc());
  }
  Value parameter =
      entry->getArguments()
          .take_back(parameters.end() - llvm::find(parameters, size))
          .front();
  return {type.isInteger(64) ? parameter
                             : arith::TruncIOp::create(*this, type, parameter)};
}

Value Emitter::valueOf(Int number, Type type) {
  if (!number.value)
    return constant(number.constant, type);
  if (number.constant == 0)
    return number.value;
  return arith::AddIOp::create(*this, number.value,
                               constant(number.constant, type));
}

Int Emitter::add(Int a, Int b) {
  Value sum = a.value && b.value
                  ? arith::AddIOp::create(*this, a.value, b.value)
                  : (a.value ? a.value : b.value);
  return {sum, a.constant + b.constant};
}

Int Emitter::multiply(Int number, const Size &factor, Type type) {
  if (factor == 0 || (!number.value && number.constant == 0))
    return {};
  if (number.value && number.value.getType() != type)
    number.value = arith::ExtUIOp::create(*this, type, number.value);
  if (factor == 1)
    return number;
  Int scale = size(factor, type);
  if (scale.value)
    return {arith::MulIOp::create(*this, valueOf(number, type), scale.value)};
  if (number.value)
    number.value = arith::MulIOp::create(*this, number.value,
                                         constant(scale.constant, type));
  return {number.value, number.constant * scale.constant};
}

std::pair<Int, Int> Emitter::divide(Int number, const Size &divisor) {
  // An extent of zero launches no block, but must not make the code undefined.
  if (divisor == 0 || divisor == 1)
    return {number, {}};
  Int by = size(divisor, getI32Type());
  if (!number.value && !by.value)
    return {{{}, number.constant / by.constant},
            {{}, number.constant % by.constant}};
  Value dividend = valueOf(number);
  return {{arith::DivUIOp::create(*this, dividend, valueOf(by))},
          {arith::RemUIOp::create(*this, dividend, valueOf(by))}};
}

Int Emitter::shiftTo(Value end, int length) {
  return {buildShift(*this, getLoc(), valueOf(intOf(end)), length)};
}

Value Emitter::isEqual(Value number, int64_t constant) {
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, number,
                               i32(constant));
}

Value Emitter::below(Int number, Int end) {
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::ult,
                               valueOf(number), valueOf(end));
}

Value Emitter::both(Value a, Value b) {
  return a && b ? arith::AndIOp::create(*this, a, b) : (a ? a : b);
}

void Emitter::execute(const Twine &text, StringRef constraints,
                      ValueRange operands) {
  ptx(text, constraints + (constraints.empty() ? "" : ",") + "~{memory}", {},
      operands);
}

void Emitter::onlyIf(Value condition, function_ref<void()> body) {
  InsertionGuard guard(*this);
  if (condition)
    setInsertionPointToStart(
        scf::IfOp::create(*this, condition, /*withElseRegion=*/false)
            .thenBlock());
  body();
}

Value Emitter::variable() {
  InsertionGuard guard(*this);
  setInsertionPointAfterValue(thread);
  Value address = LLVM::AllocaOp::create(
      *this, LLVM::LLVMPointerType::get(getContext()), getI32Type(), i32(1));
  LLVM::StoreOp::create(*this, i32(0), address);
  return address;
}

Value Emitter::shared(int offset) {
  return advance(LLVM::AddressOfOp::create(
                     *this,
                     LLVM::LLVMPointerType::get(getContext(), kSharedSpace),
                     kSharedSymbol),
                 {{}, offset}, 1);
}

Value Emitter::advance(Value pointer, Int count, int bytes) {
  auto step = [&](Value index) {
    pointer = LLVM::GEPOp::create(*this, pointer.getType(),
                                  getIntegerType(8 * bytes), pointer, index);
  };
  if (count.value)
    step(count.value);
  if (count.constant)
    step(constant(count.constant, llvm::isInt<32>(count.constant)
                                      ? getI32Type()
                                      : getI64Type()));
  return pointer;
}

SmallVector<Value> Emitter::ptx(const Twine &text, const Twine &constraints,
                                TypeRange results, ValueRange operands) {
  Type type = results.size() > 1 ? LLVM::LLVMStructType::getLiteral(
                                       getContext(), llvm::to_vector(results))
                                 : (results.empty() ? Type() : results.front());
  auto call = LLVM::InlineAsmOp::create(
      *this, type, operands, getStringAttr(text), getStringAttr(constraints),
      /*has_side_effects=*/getUnitAttr(), UnitAttr(),
      getAttr<LLVM::TailCallKindAttr>(LLVM::TailCallKind::None),
      LLVM::AsmDialectAttr(), ArrayAttr());
  if (results.size() <= 1)
    return call->getResults();
  return llvm::map_to_vector(
      llvm::seq<int64_t>(results.size()), [&](int64_t index) -> Value {
        return LLVM::ExtractValueOp::create(*this, call.getRes(), index);
      });
}

//===----------------------------------------------------------------------===//
// Threads and fragments
//===----------------------------------------------------------------------===//

void Emitter::enter(RoleOp entered) {
  role = entered;
  threadInRole =
      valueOf({thread, -int64_t(firstWarpgroup()) * kWarpgroupThreads});
  if (role.getApart())
    threadInRole = divide({thread}, kWarpgroupThreads).second.value;
}

Value Emitter::warpgroupNumber() {
  if (!warpgroup) {
    InsertionGuard guard(*this);
    setInsertionPointAfterValue(thread);
    Value own =
        arith::DivUIOp::create(*this, thread, i32(kWarpgroupWarps * kWarpSize));
    warpgroup = NVVM::ShflOp::create(*this, getI32Type(), i32(-1), own, i32(0),
                                     i32(kWarpSize - 1), NVVM::ShflKind::idx,
                                     UnitAttr());
  }
  return warpgroup;
}

Value Emitter::warpgroupAmong(int warps) {
  return warps > kWarpgroupWarps
             ? valueOf({warpgroupNumber(), -firstWarpgroup()})
             : Value();
}

Value Emitter::copyNumber() {
  return role ? warpgroupAmong(role.getCopies() * kWarpgroupWarps) : Value();
}

void Emitter::meetWarpgroup(int warps) {
  Int group = add({copyNumber()}, {warpgroupAmong(warps)});
  execute("bar.sync $0, " + Twine(kWarpgroupThreads) + ";", "r",
          valueOf({group.value, kFirstSendBarrier + firstWarpgroup()}));
}

void Emitter::barrier() {
  if (!role) {
    NVVM::Barrier0Op::create(*this);
    return;
  }
  if (role.getApart())
    return meetWarpgroup(role.getWarps());
  int first = firstWarpgroup(),
      number = first ? kFirstRoleBarrier + first - 1 : 1;
  execute("bar.sync " + Twine(number) + ", " +
          Twine(role.getWarps() * kWarpSize) + ";");
}

Value Emitter::fromNeighbour(Value value, int bit) {
  return NVVM::ShflOp::create(*this, value.getType(), i32(-1), value,
                              i32(1 << bit), i32(kWarpSize - 1),
                              NVVM::ShflKind::bfly, UnitAttr());
}

Int Emitter::origin(const Layout &layout, Dim dim) {
  // The thread's bits that move by the same distance move together.
  llvm::SmallMapVector<int, int, 4> masks;
  for (auto [bit, basis] : llvm::enumerate(layout.threads()))
    if (basis[dim])
      masks[int(llvm::Log2_32(basis[dim])) - int(bit)] |= 1 << bit;
  Int sum;
  for (auto [distance, mask] : masks) {
    Value bits = arith::AndIOp::create(*this, threadInRole, i32(mask));
    if (distance > 0)
      bits = arith::ShLIOp::create(*this, bits, i32(distance));
    if (distance < 0)
      bits = arith::ShRUIOp::create(*this, bits, i32(-distance));
    sum = add(sum, {bits});
  }
  return sum;
}

Value Emitter::isOwner(const Layout &layout) {
  if (layout.idleThreadBits() == 0)
    return {};
  return below({arith::AndIOp::create(*this, threadInRole,
                                      i32(layout.idleThreadBits()))},
               {{}, 1});
}

Fragment &Emitter::define(Value tile) {
  std::unique_ptr<Registers> &registers = registersOfType[tile.getType()];
  if (!registers) {
    registers = std::make_unique<Registers>();
    registers->layout = layoutOf(tile);
    registers->places = registers->layout.places(shapeOf(tile));
    for (auto [number, place] : llvm::enumerate(registers->places))
      registers->numbers[{place[Rows], place[Cols]}] = number;
  }
  std::unique_ptr<Fragment> &fragment = fragments[tile];
  fragment = std::make_unique<Fragment>(
      Fragment{registers.get(), getElementTypeOrSelf(tile)});
  fragment->elements.resize(registers->places.size());
  return *fragment;
}

Value Emitter::scalar(Element element, Type type) {
  if (element.lane < 0)
    return element.word;
  int count = bytesOf(element.word.getType()) / bytesOf(type);
  if (count == 1)
    return createOrFold<LLVM::BitcastOp>(type, element.word);
  Value vector = LLVM::BitcastOp::create(*this, VectorType::get(count, type),
                                         element.word);
  return LLVM::ExtractElementOp::create(*this, vector, i32(element.lane));
}

std::pair<Type, int> Emitter::wordsFor(Type type, int count) {
  if (bytesOf(type) >= kWordBytes)
    return {type, count};
  int bytes = std::min(kWordBytes, powerOfTwoIn(bytesOf(type) * count));
  return {getIntegerType(8 * bytes), bytesOf(type) * count / bytes};
}

SmallVector<Value> Emitter::pack(ArrayRef<Element> elements, Type type) {
  auto [wordType, count] = wordsFor(type, elements.size());
  size_t perWord = elements.size() / count;
  SmallVector<Value> words;
  for (; !elements.empty(); elements = elements.drop_front(perWord)) {
    ArrayRef<Element> group = elements.take_front(perWord);
    Value first = group.front().word;
    if (first.getType() == wordType &&
        llvm::all_of(llvm::enumerate(group), [&](auto entry) {
          return entry.value().word == first &&
                 (perWord == 1 || entry.value().lane == int(entry.index()));
        })) {
      words.push_back(first);
      continue;
    }
    Value whole = scalar(group.front(), type);
    if (perWord > 1) {
      Value vector =
          LLVM::PoisonOp::create(*this, VectorType::get(perWord, type));
      for (auto [lane, element] : llvm::enumerate(group))
        vector = LLVM::InsertElementOp::create(
            *this, vector, lane ? scalar(element, type) : whole, i32(lane));
      whole = vector;
    }
    words.push_back(createOrFold<LLVM::BitcastOp>(wordType, whole));
  }
  return words;
}

SmallVector<Element> Emitter::unpack(ValueRange words, Type type) {
  SmallVector<Element> elements;
  for (Value word : words) {
    if (word.getType() == type) {
      elements.push_back({word});
      continue;
    }
    for (int lane : llvm::seq(bytesOf(word.getType()) / bytesOf(type)))
      elements.push_back({word, lane});
  }
  return elements;
}

SmallVector<Value> Emitter::loadWords(Value pointer, std::pair<Type, int> words,
                                      bool invariant) {
  auto [type, count] = words;
  auto load = LLVM::LoadOp::create(
      *this, count == 1 ? type : VectorType::get(count, type), pointer,
      bytesOf(type) * count);
  load.setInvariant(invariant);
  if (count == 1)
    return {load};
  return llvm::map_to_vector(llvm::seq(count), [&](int index) -> Value {
    return LLVM::ExtractElementOp::create(*this, load, i32(index));
  });
}

void Emitter::storeWords(ValueRange words, Value pointer) {
  Value whole = words.front();
  if (words.size() > 1) {
    whole = LLVM::PoisonOp::create(
        *this, VectorType::get(words.size(), whole.getType()));
    for (auto [index, word] : llvm::enumerate(words))
      whole = LLVM::InsertElementOp::create(*this, whole, word, i32(index));
  }
  LLVM::StoreOp::create(*this, whole, pointer,
                        bytesOf(words.front().getType()) * words.size());
}

SmallVector<Coord> tile::instructionPlaces(ArrayRef<Coord> places,
                                           ArrayRef<Coord> elements) {
  Coord covered = elements.back();
  return llvm::filter_to_vector(places, [&](Coord place) {
    return !(place[Rows] & covered[Rows]) && !(place[Cols] & covered[Cols]);
  });
}
