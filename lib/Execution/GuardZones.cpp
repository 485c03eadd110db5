// A GPU lets a kernel write past its tensors unnoticed, unless it strays as far
// as an unmapped page. The emulator catches every such access by itself.

#include "convopt/Execution/Device.h"

using namespace convopt;

/// A multiple of any allocation's alignment.
constexpr uint64_t kGuardBytes = 256 << 10;
constexpr char kPoison = '\xFF';

void Device::enableGuardZones() { guardBytes = emulator() ? 0 : kGuardBytes; }

Expected<DeviceAddress> Device::guard(DeviceAddress start, uint64_t bytes) {
  DeviceAddress address = start + guardBytes;
  guarded[address] = bytes;
  for (DeviceAddress zone : {start, address + bytes}) {
    if (Error error = fill(zone, kPoison, guardBytes)) {
      free(address);
      return error;
    }
  }
  return address;
}

Error Device::checkGuardZones() {
  std::string contents(guardBytes, 0);
  for (auto [address, bytes] : guarded) {
    for (DeviceAddress zone : {address - guardBytes, address + bytes}) {
      if (Error error = download({contents.data(), contents.size()}, zone))
        return error;
      if (size_t at = contents.find_first_not_of(kPoison);
          at != std::string::npos)
        return makeError("wrote out of bounds, at offset {0} of a buffer of "
                         "{1} bytes",
                         int64_t(zone + at - address), bytes);
    }
  }
  return Error::success();
}
