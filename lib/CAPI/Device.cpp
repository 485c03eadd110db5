#include "Handles.h"
#include "llvm/ADT/StringSwitch.h"

using namespace convopt;
using namespace convopt::capi;

static DeviceAddress addressOf(const void *pointer) {
  return reinterpret_cast<DeviceAddress>(pointer);
}

ConvOptStatus convoptDeviceOpen(const char *kind, int ordinal,
                                ConvOptDevice **device) {
  if (auto status = requireNonNull({{"kind", kind}, {"device", device}}))
    return status;
  *device = nullptr;
  auto parsed = llvm::StringSwitch<std::optional<DeviceKind>>(kind)
                    .Case("auto", DeviceKind::Auto)
                    .Case("cuda", DeviceKind::Cuda)
                    .Case("emulator", DeviceKind::Emulator)
                    .Default(std::nullopt);
  if (!parsed)
    return report(CONVOPT_INVALID_ARGUMENT,
                  makeError("'{0}' is not one of auto, cuda, emulator", kind));
  auto opened = Device::open(*parsed, ordinal);
  if (!opened)
    return report(CONVOPT_DEVICE_ERROR, opened.takeError());
  std::string name = (*opened)->name().str();
  *device = new ConvOptDevice{std::move(*opened), name};
  return CONVOPT_SUCCESS;
}

void convoptDeviceDestroy(ConvOptDevice *device) { delete device; }

const char *convoptDeviceName(const ConvOptDevice *device) {
  return device ? device->name.c_str() : "";
}

int convoptDeviceCapability(const ConvOptDevice *device) {
  return device ? device->device->capability() : 0;
}

int convoptDeviceIsEmulator(const ConvOptDevice *device) {
  return device && device->device->emulator();
}

ConvOptStatus convoptDeviceAllocate(ConvOptDevice *device, size_t bytes,
                                    void **pointer) {
  if (auto status = requireNonNull({{"device", device}, {"pointer", pointer}}))
    return status;
  DeviceAddress address = 0;
  Error error = device->device->allocate(bytes).moveInto(address);
  *pointer = reinterpret_cast<void *>(address);
  return report(CONVOPT_DEVICE_ERROR, std::move(error));
}

void convoptDeviceFree(ConvOptDevice *device, void *pointer) {
  if (device)
    device->device->free(addressOf(pointer));
}

/// An empty copy's pointers may be null.
static ConvOptStatus checkCopy(ConvOptDevice *device, const void *to,
                               const void *from, size_t bytes) {
  if (bytes == 0)
    return requireNonNull({{"device", device}});
  return requireNonNull({{"device", device}, {"to", to}, {"from", from}});
}

ConvOptStatus convoptDeviceUpload(ConvOptDevice *device, void *to,
                                  const void *from, size_t bytes) {
  if (auto status = checkCopy(device, to, from, bytes))
    return status;
  return report(CONVOPT_DEVICE_ERROR,
                device->device->upload(
                    addressOf(to), {static_cast<const char *>(from), bytes}));
}

ConvOptStatus convoptDeviceDownload(ConvOptDevice *device, void *to,
                                    const void *from, size_t bytes) {
  if (auto status = checkCopy(device, to, from, bytes))
    return status;
  return report(CONVOPT_DEVICE_ERROR,
                device->device->download({static_cast<char *>(to), bytes},
                                         addressOf(from)));
}

ConvOptStatus convoptDeviceFill(ConvOptDevice *device, void *to, uint8_t value,
                                size_t bytes) {
  if (auto status = checkCopy(device, to, &value, bytes))
    return status;
  return report(CONVOPT_DEVICE_ERROR,
                device->device->fill(addressOf(to), value, bytes));
}

ConvOptStatus convoptDeviceSynchronize(ConvOptDevice *device) {
  if (auto status = requireNonNull({{"device", device}}))
    return status;
  return report(CONVOPT_DEVICE_ERROR, device->device->synchronize());
}
