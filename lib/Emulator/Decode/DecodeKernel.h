#ifndef CONVOPT_EMULATOR_DECODE_DECODEKERNEL_H
#define CONVOPT_EMULATOR_DECODE_DECODEKERNEL_H

#include "Decode/Symbols.h"

namespace convopt::emulator {

/// Throws an `Error` that names the first instruction it cannot run.
Kernel decodeKernel(const syntax::Module &module, const syntax::Entry &entry,
                    const GlobalAddresses &globals);

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_DECODE_DECODEKERNEL_H
