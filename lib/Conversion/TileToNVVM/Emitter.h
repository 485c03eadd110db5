// One thread's view of a kernel: its integers, and its share of each tile.

#ifndef CONVOPT_LIB_CONVERSION_TILETONVVM_EMITTER_H
#define CONVOPT_LIB_CONVERSION_TILETONVVM_EMITTER_H

#include "Ring.h"

#include "convopt/Dialect/Tile/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace convopt::tile {

constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;
/// Barrier 0 is the block's, and 1 that of the role that starts at warpgroup 0.
/// Each warpgroup has one more for its turns and one for its sends, and each
/// later one a third, for a role that starts there.
constexpr int kFirstTurnBarrier = 2,
              kFirstSendBarrier = kFirstTurnBarrier + kMaxTileWarpgroups,
              kFirstRoleBarrier = kFirstSendBarrier + kMaxTileWarpgroups;
constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;
constexpr llvm::StringLiteral kSharedSymbol = "convopt_shared";

/// `value + constant`, where the value may be missing. Keeping the constant
/// apart folds it, and lets it end up in an instruction's immediate field.
struct Int {
  Value value;
  int64_t constant = 0;
};

/// A scalar, or one `lane` of a word that holds several. An element that goes
/// from one word-wide instruction to another is never taken out of its word.
struct Element {
  Value word;
  int lane = -1;
};

/// The registers that a thread has for a tile of some shape and layout.
struct Registers {
  Layout layout;
  SmallVector<Coord> places;
  DenseMap<std::pair<int, int>, unsigned> numbers;
};

/// One thread's share of a tile.
struct Fragment {
  const Registers *registers;
  Type type; ///< Of an element.
  SmallVector<Element, 0> elements;

  ArrayRef<Coord> places() const { return registers->places; }
  const Layout &layout() const { return registers->layout; }
  Element &operator[](Coord place) { return elements[numberOf(place)]; }
  Element operator[](Coord place) const { return elements[numberOf(place)]; }

private:
  unsigned numberOf(Coord place) const {
    return registers->numbers.at({place[Rows], place[Cols]});
  }
};

class Emitter : public ImplicitLocOpBuilder {
public:
  /// Emits into `entry`, and adds an argument to it for each launch parameter.
  Emitter(Location loc, Block *entry);

  /// What the kernel's scalars and pointers have become.
  IRMapping scalars;
  /// The sizes that the added arguments stand for.
  SmallVector<Size> parameters;
  /// The tensor maps that are needed, each with a value that stands in for its
  /// address until the sizes are all known.
  llvm::MapVector<Attribute, Value> tensorMaps;
  /// What each `tile.ring` has become.
  DenseMap<Value, std::unique_ptr<Ring>> rings;
  /// The loop that each await on an mbarrier has become.
  DenseMap<Operation *, Operation *> awaits;
  /// For each buffer of TMA stores, the variable that holds its next slot.
  DenseMap<Value, Value> storeSlots;
  /// The kernel's pointers to what an overlapping launch may have written.
  DenseSet<Value> fresh;

  //===--------------------------------------------------------------------===//
  // Integers
  //===--------------------------------------------------------------------===//

  Value constant(int64_t value, Type type);
  Value i32(int64_t value) { return constant(value, getI32Type()); }
  /// A kernel's i32.
  Int intOf(Value original);
  Int size(const Size &size, Type type);
  Value valueOf(Int number, Type type);
  Value valueOf(Int number) { return valueOf(number, getI32Type()); }

  Int add(Int a, Int b);
  /// In `type`, which may be wider than `number`. Its value must not be
  /// negative.
  Int multiply(Int number, const Size &factor, Type type);
  Int multiply(Int number, const Size &factor) {
    return multiply(number, factor, getI32Type());
  }
  /// The unsigned quotient and remainder.
  std::pair<Int, Int> divide(Int number, const Size &divisor);
  /// How far tiles of `length` move back for the last to end at a kernel's
  /// `end`.
  Int shiftTo(Value end, int length);
  Value isEqual(Value number, int64_t constant);
  /// Whether `number` is in [0, end).
  Value below(Int number, Int end);
  /// Of conditions that are missing if they always hold.
  Value both(Value a, Value b);

  /// The address of a new i32 that starts as zero. LLVM makes it a register.
  Value variable();
  /// The address of the byte `offset` of shared memory.
  Value shared(int offset);
  /// `pointer`, `bytes` times `count` further on.
  Value advance(Value pointer, Int count, int bytes);

  /// Inline PTX, for what NVVM has no op. Its results are written "=r" and so
  /// on.
  SmallVector<Value> ptx(const Twine &text, const Twine &constraints,
                         TypeRange results, ValueRange operands);

  /// Inline PTX that gives nothing, and that no access to memory may pass.
  void execute(const Twine &text, StringRef constraints = "",
               ValueRange operands = {});
  /// Emits `body` under `condition`, or as it is if that is missing.
  void onlyIf(Value condition, function_ref<void()> body);

  //===--------------------------------------------------------------------===//
  // Threads and fragments
  //===--------------------------------------------------------------------===//

  /// From here on, threads count from that role's first, and meet only each
  /// other.
  void enter(RoleOp entered);
  int firstWarpgroup() { return role ? role.getFirst() : 0; }
  /// Within the role, if there is one.
  Value threadNumber() const { return threadInRole; }
  /// Whether this thread acts for its role. Missing if it is the only one.
  Value isLeader() {
    return role && role.getElected() ? Value() : isEqual(threadInRole, 0);
  }
  /// Within the block, in a form that ptxas knows to be the same in all lanes.
  Value warpgroupNumber();
  /// Among the `warps` that hold a tile. Missing if they are one warpgroup.
  Value warpgroupAmong(int warps);
  /// Which copy of the role's program this is. Missing if there is only one.
  Value copyNumber();
  void barrier();
  /// A barrier for one warpgroup among the `warps` that hold a tile.
  void meetWarpgroup(int warps);

  /// What the lane whose number differs in `bit` has for `value`.
  Value fromNeighbour(Value value, int bit);

  /// Coordinate `dim` of this thread's origin in `layout`.
  Int origin(const Layout &layout, Dim dim);
  /// Whether this is the first of the threads that hold the same data.
  Value isOwner(const Layout &layout);

  /// A new fragment for the kernel's `tile`, whose elements are still to be
  /// set.
  Fragment &define(Value tile);
  const Fragment &fragment(Value tile) const {
    return *fragments.find(tile)->second;
  }

  Value scalar(Element element, Type type);
  /// The type of the words that hold `count` adjacent elements, and how many.
  std::pair<Type, int> wordsFor(Type type, int count);
  SmallVector<Value> pack(ArrayRef<Element> elements, Type type);
  SmallVector<Element> unpack(ValueRange words, Type type);

  /// One aligned access to memory, of one word or a vector of them.
  SmallVector<Value> loadWords(Value pointer, std::pair<Type, int> words,
                               bool invariant);
  void storeWords(ValueRange words, Value pointer);

private:
  Block *entry;
  Value thread, threadInRole, warpgroup;
  RoleOp role;
  DenseMap<std::pair<int64_t, Type>, Value> constants;
  DenseMap<Type, std::unique_ptr<Registers>> registersOfType;
  DenseMap<Value, std::unique_ptr<Fragment>> fragments;
};

/// The places in `places` from which an instruction moves `elements`, so that
/// all are moved once.
SmallVector<Coord> instructionPlaces(ArrayRef<Coord> places,
                                     ArrayRef<Coord> elements);

// Atoms.cpp
/// A thread has two rows of each tensor core's tile. These are the first ones,
/// and the distance to the second.
struct MmaRows {
  explicit MmaRows(const Fragment &sum);
  int second;
  SmallVector<int> firsts;
};
/// The register of a tensor core's operand whose first element is at `place`.
Value packOperand(Emitter &emitter, const Fragment &operand, Coord place);
LogicalResult lower(Emitter &emitter, DotOp op);
// Wgmma.cpp
/// The bits of the nearest TF32, with ties to even, as TMA has it.
Value roundForWgmma(Emitter &emitter, Element element);
LogicalResult lower(Emitter &emitter, AsyncDotOp op);
LogicalResult lower(Emitter &emitter, DotWaitOp op);
// DependentLaunch.cpp
/// For each kernel of `module`, its pointers that are `Emitter::fresh`.
DenseMap<StringAttr, DenseSet<Value>> findFreshPointers(ModuleOp module);
/// Lets the next launch start, and waits for the earlier ones, unless the
/// kernel's roles will.
void beginLaunch(Emitter &emitter, Operation *kernel);
/// Waits until the launches before this one have ended.
void awaitEarlierLaunches(Emitter &emitter, Operation *within);
// Exchange.cpp
/// Readies the block to be sent to, if `kernel` has a `tile.exchange`.
void prepareExchange(Emitter &emitter, Operation *kernel);
/// Passes the barriers of any exchange that another role than `role` makes.
void standByExchange(Emitter &emitter, RoleOp role);
LogicalResult lower(Emitter &emitter, ExchangeOp op);
// Roles.cpp
LogicalResult lower(Emitter &emitter, TurnOp op);
LogicalResult lower(Emitter &emitter, WarpSpecializeOp op);
// Tma.cpp
LogicalResult lower(Emitter &emitter, TmaLoadOp op);
LogicalResult lower(Emitter &emitter, TmaStoreOp op);
/// Waits until all but the last `pending` TMA stores have read their slots.
void awaitSends(Emitter &emitter, int pending = 0);
// ToNVVM.cpp
LogicalResult lowerOp(Emitter &emitter, Operation *op);
LogicalResult lowerOps(Emitter &emitter, Block &block);
/// A loop with an empty body, which neither LLVM nor ptxas will unroll.
scf::ForOp buildLoop(Emitter &emitter, Value first, Value end, Value step,
                     ValueRange initial = {});
// GlobalMemory.cpp
LogicalResult lower(Emitter &emitter, LoadOp op);
LogicalResult lower(Emitter &emitter, StoreOp op);
LogicalResult lower(Emitter &emitter, CopyOp op);
// Indexing.cpp
LogicalResult lower(Emitter &emitter, OffsetsOp op);
LogicalResult lower(Emitter &emitter, IndexedLoadOp op);
// SharedMemory.cpp
LogicalResult lower(Emitter &emitter, AllocOp op);
LogicalResult lower(Emitter &emitter, ReadOp op);
LogicalResult lower(Emitter &emitter, GatherOp op);
void write(Emitter &emitter, Value tile, TypedValue<SharedType> buffer,
           Int slot, int vectorBytes);
LogicalResult lower(Emitter &emitter, WriteOp op);
LogicalResult lower(Emitter &emitter, BarrierOp op);
// Moments.cpp
LogicalResult lower(Emitter &emitter, MomentsOp op);
// Prologue.cpp
LogicalResult lower(Emitter &emitter, UpdateOp op);
// Planes.cpp
LogicalResult gatherFromPlanes(Emitter &emitter, GatherOp op);
// Reductions.cpp
LogicalResult lower(Emitter &emitter, ReduceOp op);
LogicalResult lower(Emitter &emitter, AnyOp op);
// Registers.cpp
LogicalResult lower(Emitter &emitter, SplatOp op);
LogicalResult lower(Emitter &emitter, ItemOp op);
LogicalResult lower(Emitter &emitter, IotaOp op);
LogicalResult lower(Emitter &emitter, BroadcastOp op);
LogicalResult lower(Emitter &emitter, ConvertOp op);
LogicalResult lower(Emitter &emitter, SliceOp op);
LogicalResult lower(Emitter &emitter, StackOp op);
LogicalResult lowerElementwise(Emitter &emitter, Operation *op);

} // namespace convopt::tile

#endif // CONVOPT_LIB_CONVERSION_TILETONVVM_EMITTER_H
