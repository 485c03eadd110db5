#ifndef CONVOPT_LIB_EXECUTION_SYMBOLS_H
#define CONVOPT_LIB_EXECUTION_SYMBOLS_H

#include <dlfcn.h>

namespace convopt {

/// Looks up functions in a loaded library, and remembers one that is missing.
struct Symbols {
  template <typename Function>
  void bind(Function *&function, const char *name) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    if (!function)
      missing = name;
  }

  void *library;
  const char *missing = nullptr;
};

} // namespace convopt

#endif // CONVOPT_LIB_EXECUTION_SYMBOLS_H
