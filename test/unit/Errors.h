// llvm::Error and llvm::Expected in tests.

#ifndef CONVOPT_TEST_UNIT_ERRORS_H
#define CONVOPT_TEST_UNIT_ERRORS_H

#include "convopt/Support/LLVM.h"

#include <gmock/gmock.h>
#include <stdexcept>

namespace convopt {

/// The error's text, or "" for success.
inline std::string errorOf(Error error) { return toString(std::move(error)); }
template <typename T>
std::string errorOf(Expected<T> result) {
  return errorOf(result.takeError());
}

/// Ends the test on an error.
inline void must(Error error) {
  if (error)
    throw std::runtime_error(errorOf(std::move(error)));
}
template <typename T>
T must(Expected<T> result) {
  must(result.takeError());
  return std::move(*result);
}

} // namespace convopt

#endif // CONVOPT_TEST_UNIT_ERRORS_H
