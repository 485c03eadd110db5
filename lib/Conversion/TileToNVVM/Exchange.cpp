// The exchange of a split sum's parts, through distributed shared memory.
//
//   at the start   arrive at the cluster's barrier
//   ...
//   the exchange   wait there, so that all blocks are known to have started
//                  store each share into its block's buffer
//                  arrive and wait again, after which no block touches another
//
// st.async would spare the second barrier, but needs PTX 8.1, and so a later
// driver than all else on sm_90a.

#include "Addresses.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace convopt;
using namespace convopt::tile;

void tile::prepareExchange(Emitter &emitter, Operation *kernel) {
  kernel->walk(
      [&](ExchangeOp) { emitter.execute("barrier.cluster.arrive.relaxed;"); });
}

void tile::standByExchange(Emitter &emitter, RoleOp role) {
  role.getParentOp().walk([&](ExchangeOp op) {
    if (role->isAncestor(op))
      return;
    emitter.execute("barrier.cluster.wait;\n\t"
                    "barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;");
  });
}

static void storeRemotely(Emitter &emitter, ArrayRef<Value> words,
                          Value address) {
  SmallVector<Value> operands = {address};
  SmallVector<std::string> names;
  std::string constraints = "r";
  for (Value word : words) {
    names.push_back("$" + std::to_string(operands.size()));
    operands.push_back(word);
    constraints += ",f";
  }
  std::string vector, values = llvm::join(names, ", ");
  if (words.size() > 1)
    vector = ".v" + std::to_string(words.size()), values = "{" + values + "}";
  emitter.execute("st.shared::cluster" + vector + ".f32 [$0], " + values + ";",
                  constraints, operands);
}

static void sendShares(Emitter &emitter, ExchangeOp op) {
  const Fragment &source = emitter.fragment(op.getSource());
  SharedLayout shared = op.getBuffer().getType().getLayout();
  Coord share = shared.shape;
  Dim cut = sideCutInto(share, shapeOf(op.getSource()));
  SharedAccess access = shared.vectorAccess(
      source.layout().within(share), share, configOf(op)[Key::VectorBytes]);
  Value rank = NVVM::ClusterId::create(emitter, emitter.getI32Type());
  SharedAddresses addresses(emitter, op.getBuffer(), {rank}, access.addresses);
  // A thread's origin and a register's place have no bit in common, so their
  // shares add up.
  Int first;
  if (source.layout().threadBits(cut) >= share[cut])
    first =
        emitter.divide(emitter.origin(source.layout(), cut), share[cut]).first;

  for (Coord place : instructionPlaces(source.places(), access.elements)) {
    auto elements = llvm::map_to_vector(
        access.elements, [&](Coord step) { return source[place + step]; });
    Value owner =
        emitter.valueOf(emitter.add(first, {{}, place[cut] / share[cut]}));
    place[cut] %= share[cut];
    Value local = LLVM::PtrToIntOp::create(emitter, emitter.getI32Type(),
                                           addresses.at(place));
    storeRemotely(emitter, emitter.pack(elements, source.type),
                  emitter
                      .ptx("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r",
                           emitter.getI32Type(), {local, owner})
                      .front());
  }
}

LogicalResult tile::lower(Emitter &emitter, ExchangeOp op) {
  emitter.execute("barrier.cluster.wait;");
  emitter.onlyIf(emitter.isOwner(layoutOf(op.getSource())),
                 [&] { sendShares(emitter, op); });
  emitter.execute("barrier.cluster.arrive;\n\tbarrier.cluster.wait;");
  return success();
}
