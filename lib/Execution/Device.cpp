#include "convopt/Execution/Device.h"

#include "DriverApi.h"
#include "convopt/Execution/Plan.h"

using namespace convopt;

Device::Device() = default;

Device::~Device() {
  if (context)
    api->primaryCtxRelease(handle);
}

/// The emulator has the driver's soname, so once it is loaded, asking for
/// libcuda.so.1 may give it. Hence this is settled before the emulator loads.
static bool hasSystemDriver() {
  static const bool found = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  return found;
}

Expected<std::unique_ptr<Device>> Device::open(DeviceKind kind, int ordinal) {
  bool hasDriver = hasSystemDriver();
  if (kind != DeviceKind::Emulator) {
    std::unique_ptr<Device> device(new Device);
    Error error = hasDriver ? device->initialize(nullptr, ordinal)
                            : makeError("libcuda.so.1 cannot be loaded");
    if (!error)
      return device;
    // A GPU that is there but fails is no reason to fall back in silence.
    if (device->api)
      return error;
    if (kind == DeviceKind::Cuda)
      return makeError("{0}; install NVIDIA's driver, or use --device=emulator",
                       toString(std::move(error)));
    llvm::consumeError(std::move(error));
  }

  std::unique_ptr<Device> device(new Device);
  if (Error error = device->initialize(Emulator::path().c_str(), ordinal))
    return error;
  return device;
}

Error Device::initialize(const char *driverPath, int ordinal) {
  ConvOptRtFailure failure{};
  if (ConvOptRtStatus status = convoptRtOpenDriver(&core, driverPath, &failure))
    return toError(status, failure);
  Symbols symbols{core.library};
  api = std::make_unique<Api>(symbols);
  if (symbols.missing)
    return makeError("the CUDA driver lacks {0}; install a newer one",
                     symbols.missing);
  control = Emulator::find(core.library);
  if (Error error = query(ordinal))
    return error;
  return check("opening " + productName,
               api->primaryCtxRetain(&context, handle));
}

Error Device::query(int ordinal) {
  int count = 0;
  if (Error error = check("counting GPUs", api->deviceGetCount(&count)))
    return error;
  if (ordinal < 0 || ordinal >= count)
    return makeError("there is no device {0}; the driver has {1}", ordinal,
                     count);

  char name[256] = "";
  int major = 0, minor = 0;
  int result = api->deviceGet(&handle, ordinal);
  if (!result)
    result = core.deviceGetName(name, sizeof name, handle);
  for (auto [value, attribute] : {std::pair(&major, Api::CapabilityMajor),
                                  {&minor, Api::CapabilityMinor},
                                  {&multiprocessorCount, Api::Multiprocessors},
                                  {&l2Bytes, Api::L2CacheSize}})
    if (!result)
      result = core.deviceGetAttribute(value, attribute, handle);
  productName = control ? "emulator" : name;
  computeCapability = 10 * major + minor;
  return check("querying the GPU", result);
}

Expected<Target> Device::target() const {
  return Target::forDevice(productName, computeCapability);
}

std::string Device::describe(int result) const {
  const char *name = nullptr;
  core.getErrorName(result, &name);
  return name ? name : "CUDA error " + std::to_string(result);
}

Error Device::check(const llvm::Twine &what, int result) const {
  if (!result)
    return Error::success();
  return makeError("{0} failed: {1}", what.str(), describe(result));
}

Error Device::call(const llvm::Twine &what, llvm::function_ref<int()> action) {
  int result = core.ctxPushCurrent(context);
  if (!result) {
    result = action();
    void *popped = nullptr;
    core.ctxPopCurrent(&popped);
  }
  return check(what, result);
}

Error Device::withContext(
    llvm::function_ref<ConvOptRtStatus(ConvOptRtFailure *)> action) {
  ConvOptRtStatus status = CONVOPT_RT_SUCCESS;
  ConvOptRtFailure failure{};
  if (Error error = call("entering the GPU's context", [&] {
        status = action(&failure);
        return 0;
      }))
    return error;
  return toError(status, failure, &core);
}

Expected<DeviceAddress> Device::allocate(uint64_t bytes) {
  DeviceAddress address = 0;
  // The driver refuses an empty allocation.
  if (bytes == 0)
    return address;
  size_t unused = 0, total = 0;
  if (Error error = call("allocating " + llvm::Twine(bytes) + " bytes", [&] {
        int result =
            core.memAlloc(&address, llvm::SaturatingAdd(bytes, 2 * guardBytes));
        return result == Api::kOutOfMemory ? api->memGetInfo(&unused, &total)
                                           : result;
      }))
    return error;
  if (total)
    return makeError("cannot allocate {0:f1} GiB, as the {1} has {2:f1} GiB "
                     "free of {3:f1}; use smaller tensors",
                     bytes / 0x1p30, productName, unused / 0x1p30,
                     total / 0x1p30);
  return guardBytes ? guard(address, bytes) : address;
}

void Device::free(DeviceAddress address) {
  if (guardBytes && guarded.erase(address))
    address -= guardBytes;
  // This fails only after a fault, which has been reported.
  if (address)
    llvm::consumeError(call("", [&] { return core.memFree(address); }));
}

Error Device::upload(DeviceAddress to, StringRef bytes) {
  return call("copying to the device", [&] {
    return bytes.empty() ? 0 : core.memcpyHtoD(to, bytes.data(), bytes.size());
  });
}

Error Device::download(llvm::MutableArrayRef<char> bytes, DeviceAddress from) {
  return call("copying from the device", [&] {
    return bytes.empty() ? 0
                         : api->memcpyDtoH(bytes.data(), from, bytes.size());
  });
}

Error Device::fill(DeviceAddress address, uint8_t value, uint64_t bytes) {
  return call("filling device memory",
              [&] { return bytes ? api->memsetD8(address, value, bytes) : 0; });
}

Error Device::synchronize() {
  return call("running the kernels", [&] { return api->ctxSynchronize(); });
}

Expected<Buffer> Buffer::allocate(Device &device, uint64_t bytes) {
  Buffer buffer;
  buffer.device = &device;
  if (Error error = device.allocate(bytes).moveInto(buffer.start))
    return error;
  return buffer;
}

Buffer &Buffer::operator=(Buffer &&other) noexcept {
  std::swap(device, other.device);
  std::swap(start, other.start);
  return *this;
}

Buffer::~Buffer() {
  if (device)
    device->free(start);
}
