// Reads an ONNX model as a function of convopt's ops.

#ifndef CONVOPT_IMPORT_ONNX_H
#define CONVOPT_IMPORT_ONNX_H

#include "convopt/Support/MLIR.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"

namespace convopt {

/// Whether `file` is meant to be ONNX, by its name or its first byte.
bool isOnnx(llvm::MemoryBufferRef file);

/// Fails if `file` is a model in a format that must be converted first, and
/// says how.
Error refuseOtherModels(llvm::MemoryBufferRef file);

/// Whether `file` is ONNX that names other files, for its weights.
bool hasExternalData(llvm::MemoryBufferRef file);

/// A module whose function `main` is the model's graph. Its constants are the
/// bytes of `file` itself, and of the external data beside the path that names
/// it. Each op's location is a NameLoc that tells its node. A `dim_param` that
/// is among `fixedSizes` counts as that constant.
///
/// Gives null, after one error through the context's diagnostics.
OwningOpRef<ModuleOp>
importOnnx(std::shared_ptr<const llvm::MemoryBuffer> file, MLIRContext *context,
           const llvm::StringMap<int64_t> &fixedSizes = {});

} // namespace convopt

#endif // CONVOPT_IMPORT_ONNX_H
