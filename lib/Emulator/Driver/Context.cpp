// Contexts, and each thread's stack of them.

#include "Driver/Driver.h"

namespace convopt::emulator {

static thread_local std::vector<Context *> contextStack;

Context &Driver::currentContext() {
  require(!contextStack.empty(), Status::InvalidContext);
  require(contextStack.back()->isAlive, Status::ContextIsDestroyed);
  return *contextStack.back();
}

static Context &findContext(Driver &driver, const Context *handle) {
  return *findHandle(driver.contexts, handle, Status::InvalidContext);
}

static void destroy(Driver &driver, Context &context) {
  for (const Module &module : context.modules)
    for (const auto &[name, address] : module.globals)
      driver.memory.release(address);
  for (uint64_t address : context.deviceAllocations)
    driver.memory.release(address);
  for (uint64_t address : context.hostAllocations)
    driver.memory.release(address);
  context = {};
}

DRIVER_API cuDevicePrimaryCtxRetain(Context **context, int device) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    output(context) = &driver.contexts.front();
    driver.contexts.front().isAlive = true;
    ++driver.primaryReferences;
  });
}

DRIVER_API cuDevicePrimaryCtxRelease_v2(int device) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    require(driver.primaryReferences > 0, Status::InvalidContext);
    if (--driver.primaryReferences == 0)
      destroy(driver, driver.contexts.front());
  });
}
DRIVER_ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2);

DRIVER_API cuDevicePrimaryCtxReset_v2(int device) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    destroy(driver, driver.contexts.front());
  });
}
DRIVER_ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2);

DRIVER_API cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    driver.primaryFlags = flags;
  });
}
DRIVER_ALIAS(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2);

DRIVER_API cuDevicePrimaryCtxGetState(int device, unsigned *flags,
                                      int *isActive) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    output(flags) = driver.primaryFlags;
    output(isActive) = driver.contexts.front().isAlive;
  });
}

DRIVER_API cuCtxCreate_v2(Context **context, unsigned, int device) {
  return withInitializedDriver([&](Driver &driver) {
    requireDevice(device);
    require(context != nullptr);
    *context = &driver.contexts.emplace_back();
    (*context)->isAlive = true;
    contextStack.push_back(*context);
  });
}
DRIVER_ALIAS(cuCtxCreate, cuCtxCreate_v2);

// The later versions add limits on the SMs that a context uses.

DRIVER_API cuCtxCreate_v3(Context **context, void *, int, unsigned flags,
                          int device) {
  return cuCtxCreate_v2(context, flags, device);
}

DRIVER_API cuCtxCreate_v4(Context **context, void *, unsigned flags,
                          int device) {
  return cuCtxCreate_v2(context, flags, device);
}

DRIVER_API cuCtxDestroy_v2(Context *handle) {
  return withInitializedDriver([&](Driver &driver) {
    require(handle != nullptr);
    Context &context = findContext(driver, handle);
    require(context.isAlive && &context != &driver.contexts.front(),
            Status::InvalidContext);
    destroy(driver, context);
    if (!contextStack.empty() && contextStack.back() == handle)
      contextStack.pop_back();
  });
}
DRIVER_ALIAS(cuCtxDestroy, cuCtxDestroy_v2);

DRIVER_API cuCtxPushCurrent_v2(Context *context) {
  return withInitializedDriver([&](Driver &driver) {
    require(context != nullptr);
    contextStack.push_back(&findContext(driver, context));
  });
}
DRIVER_ALIAS(cuCtxPushCurrent, cuCtxPushCurrent_v2);

DRIVER_API cuCtxPopCurrent_v2(Context **context) {
  return withInitializedDriver([&](Driver &) {
    require(!contextStack.empty(), Status::InvalidContext);
    if (context)
      *context = contextStack.back();
    contextStack.pop_back();
  });
}
DRIVER_ALIAS(cuCtxPopCurrent, cuCtxPopCurrent_v2);

DRIVER_API cuCtxSetCurrent(Context *context) {
  return withInitializedDriver([&](Driver &driver) {
    if (context)
      findContext(driver, context);
    if (!contextStack.empty())
      contextStack.pop_back();
    if (context)
      contextStack.push_back(context);
  });
}

DRIVER_API cuCtxGetCurrent(Context **context) {
  return withInitializedDriver([&](Driver &) {
    output(context) = contextStack.empty() ? nullptr : contextStack.back();
  });
}

/// A null handle stands for the current context.
static Context &givenOrCurrent(Driver &driver, const Context *handle) {
  if (!handle)
    return driver.currentContext();
  Context &context = findContext(driver, handle);
  require(context.isAlive, Status::ContextIsDestroyed);
  return context;
}

DRIVER_API cuCtxGetDevice_v2(int *device, Context *context) {
  return withInitializedDriver([&](Driver &driver) {
    givenOrCurrent(driver, context);
    output(device) = 0;
  });
}

DRIVER_API cuCtxGetDevice(int *device) {
  return cuCtxGetDevice_v2(device, nullptr);
}

DRIVER_API cuCtxSynchronize_v2(Context *context) {
  return withInitializedDriver([&](Driver &driver) {
    Driver::synchronize(givenOrCurrent(driver, context));
  });
}

DRIVER_API cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

} // namespace convopt::emulator
