// Finding the names of errors, and functions by their names.

#include "Driver/Driver.h"

#include <dlfcn.h>

namespace convopt::emulator {
namespace {

struct StatusText {
  Status status;
  const char *name, *description;
};

constexpr StatusText StatusTexts[] = {
    {Status::Success, "CUDA_SUCCESS", "no error"},
    {Status::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Status::OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {Status::NotInitialized, "CUDA_ERROR_NOT_INITIALIZED",
     "cuInit has not been called"},
    {Status::NoDevice, "CUDA_ERROR_NO_DEVICE", "there is no such device"},
    {Status::InvalidDevice, "CUDA_ERROR_INVALID_DEVICE",
     "invalid device ordinal"},
    {Status::InvalidImage, "CUDA_ERROR_INVALID_IMAGE", "invalid module image"},
    {Status::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
    {Status::NoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU",
     "the image has no code for this device"},
    {Status::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX was refused"},
    {Status::UnsupportedPtxVersion, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
     "the PTX is newer than the driver"},
    {Status::FileNotFound, "CUDA_ERROR_FILE_NOT_FOUND", "file not found"},
    {Status::InvalidHandle, "CUDA_ERROR_INVALID_HANDLE", "invalid handle"},
    {Status::NotFound, "CUDA_ERROR_NOT_FOUND", "nothing has that name"},
    {Status::IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS",
     "a kernel accessed memory out of bounds"},
    {Status::LaunchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
     "the launch lacks resources or arguments"},
    {Status::LaunchTimeout, "CUDA_ERROR_LAUNCH_TIMEOUT",
     "a kernel ran for too long"},
    {Status::ContextIsDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED",
     "the context has been destroyed"},
    {Status::IllegalInstruction, "CUDA_ERROR_ILLEGAL_INSTRUCTION",
     "a kernel executed an illegal instruction"},
    {Status::MisalignedAddress, "CUDA_ERROR_MISALIGNED_ADDRESS",
     "a kernel accessed a misaligned address"},
    {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "a kernel failed"},
    {Status::NotSupported, "CUDA_ERROR_NOT_SUPPORTED", "not supported"},
    {Status::InvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE",
     "the launch's clusters are not valid"},
    {Status::Unknown, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

Status findText(Status status, const char *StatusText::*field,
                const char **text) {
  if (!text)
    return Status::InvalidValue;
  *text = nullptr;
  for (const StatusText &entry : StatusTexts)
    if (entry.status == status)
      *text = entry.*field;
  return *text ? Status::Success : Status::InvalidValue;
}

/// The symbols whose parameters differ from an earlier version's, newest first.
/// For any other function, a `_v2` suits every caller.
struct Revision {
  std::string_view name;
  int since;
  const char *suffix;
};

constexpr Revision Revisions[] = {
    {"cuCtxCreate", 12050, "_v4"},      {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxGetDevice", 13000, "_v2"},   {"cuCtxGetDevice", 0, ""},
    {"cuCtxSynchronize", 13000, "_v2"}, {"cuCtxSynchronize", 0, ""},
    {"cuGetProcAddress", 12000, "_v2"}, {"cuGetProcAddress", 0, ""},
    {"cuStreamGetCtx", 12050, "_v2"},   {"cuStreamGetCtx", 0, ""},
};

/// Looks in this library alone, whatever other driver the process has loaded.
void *findExport(const std::string &symbol) {
  static void *const self = [] {
    Dl_info library{};
    dladdr(StatusTexts, &library);
    return dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  return symbol.starts_with("cu") ? dlsym(self, symbol.c_str()) : nullptr;
}

void *findFunction(const std::string &name, int version) {
  for (const Revision &revision : Revisions)
    if (revision.name == name && version >= revision.since)
      return findExport(name + revision.suffix);
  void *revised = findExport(name + "_v2");
  return revised ? revised : findExport(name);
}

} // namespace

DRIVER_API cuGetErrorName(Status status, const char **name) {
  return findText(status, &StatusText::name, name);
}

DRIVER_API cuGetErrorString(Status status, const char **description) {
  return findText(status, &StatusText::description, description);
}

/// A function that does not exist is no error here: it is a null pointer.
DRIVER_API cuGetProcAddress_v2(const char *name, void **function, int version,
                               uint64_t flags, int *outcome) {
  constexpr int Found = 0, SymbolNotFound = 1;
  return withDriver([&](Driver &) {
    require(name && version <= DriverVersion && flags <= 2);
    output(function) = findFunction(name, version);
    if (outcome)
      *outcome = *function ? Found : SymbolNotFound;
  });
}

DRIVER_API cuGetProcAddress(const char *name, void **function, int version,
                            uint64_t flags) {
  Status status = cuGetProcAddress_v2(name, function, version, flags, nullptr);
  return status == Status::Success && !*function ? Status::NotFound : status;
}

} // namespace convopt::emulator
