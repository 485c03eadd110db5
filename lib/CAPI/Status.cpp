#include "Handles.h"
#include "convopt/Support/Version.h"

using namespace convopt;

static thread_local std::string lastError;

ConvOptStatus capi::report(ConvOptStatus status, Error error) {
  if (!error)
    return CONVOPT_SUCCESS;
  lastError = toString(std::move(error));
  return status;
}

ConvOptStatus capi::requireNonNull(
    std::initializer_list<std::pair<const char *, const void *>> pointers) {
  for (auto [name, pointer] : pointers)
    if (!pointer)
      return report(CONVOPT_INVALID_ARGUMENT, makeError("{0} is null", name));
  return CONVOPT_SUCCESS;
}

int convoptApiVersion() { return CONVOPT_API_VERSION; }
const char *convoptVersion() { return version(); }
const char *convoptLastError() { return lastError.c_str(); }
