#include "convopt/Dialect/Tile/Kernel.h"

#include "mlir/IR/DialectImplementation.h"

using namespace convopt;
using namespace convopt::tile;

#include "convopt/Dialect/Tile/TileDialect.cpp.inc"

namespace {
/// Prints the long attributes once, at the top of the file.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<ViewAttr, LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << (isa<ViewAttr>(attr) ? "view" : "layout");
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  registerAttributesAndTypes();
  addOperations<
#define GET_OP_LIST
#include "convopt/Dialect/Tile/TileOps.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

LogicalResult TileDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attr) {
  if (attr.getName() == kTargetAttr) {
    auto name = dyn_cast<StringAttr>(attr.getValue());
    return report(op, Target::parse(name ? name.getValue() : "").takeError());
  }
  if (attr.getName() == kConfigAttr && !isa<ConfigAttr>(attr.getValue()))
    return errorAt(op, "{0} must be a #tile.config", kConfigAttr);
  return success();
}
