#ifndef CONVOPT_SUPPORT_VERSION_H
#define CONVOPT_SUPPORT_VERSION_H

namespace convopt {

/// The project's version: "0.1.0".
const char *version();

} // namespace convopt

#endif // CONVOPT_SUPPORT_VERSION_H
