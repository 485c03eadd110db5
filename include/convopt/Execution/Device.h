// A GPU, or the emulator behind the same driver API.

#ifndef CONVOPT_EXECUTION_DEVICE_H
#define CONVOPT_EXECUTION_DEVICE_H

#include "convopt/Execution/Emulator.h"
#include "convopt/Runtime/Launch.h"
#include "convopt/Target/Target.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <map>

namespace convopt {

using DeviceAddress = uint64_t;

enum class DeviceKind : uint8_t {
  Auto, ///< The GPU if there is one, else the emulator.
  Cuda, ///< Whatever the system's libcuda.so.1 drives.
  Emulator,
};

/// Seconds for one call.
struct Timing {
  double median, fastest, slowest;
  int repetitions;
};

/// One device's primary context, which PyTorch and the CUDA runtime share. It
/// is current only during a method, so any thread may call one.
class Device {
public:
  static Expected<std::unique_ptr<Device>> open(DeviceKind kind,
                                                int ordinal = 0);
  ~Device();

  /// As the driver reports it: "NVIDIA H100 80GB HBM3".
  StringRef name() const { return productName; }
  /// 80 for compute capability 8.0. The emulator's is that of the chip that it
  /// played when it was opened.
  int capability() const { return computeCapability; }
  int multiprocessors() const { return multiprocessorCount; }
  Expected<Target> target() const;
  /// Null on a real GPU.
  const Emulator *emulator() const { return control ? &*control : nullptr; }

  /// Zero bytes give the address 0.
  Expected<DeviceAddress> allocate(uint64_t bytes);
  void free(DeviceAddress address);
  Error upload(DeviceAddress to, StringRef bytes);
  Error download(llvm::MutableArrayRef<char> bytes, DeviceAddress from);
  Error fill(DeviceAddress address, uint8_t value, uint64_t bytes);
  /// Waits for all work. A fault in a kernel shows here.
  Error synchronize();

  /// Puts zones of NaN around later allocations, so that on a GPU a stray read
  /// shows in the result. From here on, only one thread may allocate and free.
  void enableGuardZones();
  /// Fails if anything has written to one of them.
  Error checkGuardZones();

  /// Times what `enqueue` puts on the default stream, each time with a cold L2
  /// cache. The emulator goes through the same steps but gives no figures,
  /// since they would say nothing about a GPU.
  Expected<std::optional<Timing>> time(llvm::function_ref<Error()> enqueue);

  /// Runs a function of the launch core with the context current.
  Error
  withContext(llvm::function_ref<ConvOptRtStatus(ConvOptRtFailure *)> action);
  const ConvOptRtDriver &driver() const { return core; }

private:
  struct Api;
  class Stopwatch;

  Device();
  Error initialize(const char *driverPath, int ordinal);
  Error query(int ordinal);
  /// Gives the address of `bytes` between zones, in the allocation at `start`.
  Expected<DeviceAddress> guard(DeviceAddress start, uint64_t bytes);
  /// Makes driver calls with the context current. `action` gives a CUresult.
  Error call(const llvm::Twine &what, llvm::function_ref<int()> action);
  Error check(const llvm::Twine &what, int result) const;
  std::string describe(int result) const;

  ConvOptRtDriver core{};
  std::unique_ptr<Api> api;
  std::optional<Emulator> control;
  int handle = 0;
  void *context = nullptr;
  std::string productName;
  int computeCapability = 0, multiprocessorCount = 0, l2Bytes = 0;
  uint64_t guardBytes = 0;
  /// The sizes of the allocations that lie between guard zones.
  std::map<DeviceAddress, uint64_t> guarded;
};

/// Owns device memory.
class Buffer {
public:
  Buffer() = default;
  static Expected<Buffer> allocate(Device &device, uint64_t bytes);
  Buffer(Buffer &&other) noexcept { *this = std::move(other); }
  Buffer &operator=(Buffer &&other) noexcept;
  ~Buffer();

  DeviceAddress address() const { return start; }

private:
  Device *device = nullptr;
  DeviceAddress start = 0;
};

} // namespace convopt

#endif // CONVOPT_EXECUTION_DEVICE_H
