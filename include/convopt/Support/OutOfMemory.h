#ifndef CONVOPT_SUPPORT_OUTOFMEMORY_H
#define CONVOPT_SUPPORT_OUTOFMEMORY_H

#include "convopt/Support/LLVM.h"

#include <stdexcept>

namespace convopt {

/// Runs `body`. A tensor can be as large as its user likes, so the standard
/// containers' refusals are errors like any other.
template <typename Body>
Error catchOutOfMemory(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc &) {
    return makeError("out of host memory; use smaller tensors");
  } catch (const std::length_error &) {
    return makeError("a tensor is too large for host memory; use smaller ones");
  }
}

} // namespace convopt

#endif // CONVOPT_SUPPORT_OUTOFMEMORY_H
