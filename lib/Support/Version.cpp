#include "convopt/Support/Version.h"

const char *convopt::version() { return CONVOPT_VERSION; }
