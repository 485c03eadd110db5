// The passes that go from one level to the next.

#ifndef CONVOPT_CONVERSION_PASSES_H
#define CONVOPT_CONVERSION_PASSES_H

#include "convopt/Support/MLIR.h"
#include "mlir/Pass/Pass.h"

namespace convopt {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "convopt/Conversion/Passes.h.inc"

} // namespace convopt

#endif // CONVOPT_CONVERSION_PASSES_H
