#ifndef CONVOPT_EMULATOR_PTX_IMAGE_H
#define CONVOPT_EMULATOR_PTX_IMAGE_H

#include "Chip.h"

#include <cstdint>
#include <string>

namespace convopt::emulator {

/// Returns the PTX in a module image: the image itself if it is text, or the
/// newest PTX in a fatbin that `chip` can run. Throws an `Error` for machine
/// code. The driver API gives no size for an image in memory, only for a file.
std::string extractPtx(const void *image, const Chip &chip,
                       size_t size = SIZE_MAX);

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_PTX_IMAGE_H
