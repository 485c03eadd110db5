#include "Timing/Gpu.h"

#include "Error.h"

#include <span>

namespace convopt::emulator::timing {

static Chip chipWith(std::string_view architecture, unsigned multiprocessors) {
  Chip chip = *findChip(architecture);
  chip.multiprocessors = multiprocessors;
  return chip;
}

static std::span<const Gpu> gpus() {
  constexpr double MiB = 1 << 20;
  // clang-format off
  static const Gpu table[] = {
      {.name = "a100", .chip = chipWith("sm_80", 108),
       .boostHz = 1.41e9, .loadedHz = 1.2e9, .launchSeconds = 2.3e-6,
       .l2Bytes = 40 * MiB, .l2BytesPerSecond = 4.2e12,
       .dramBytesPerSecond = 1.66e12, .l1AndSharedKiB = 192,
       .l1Latency = 38, .l2Latency = 206, .dramLatency = 552,
       .fmaInterval = 2, .halfInterval = 1, .doubleInterval = 4,
       .packInterval = 2, .mmaInterval = 8, .mmaLatency = 25},
      {.name = "h100", .chip = chipWith("sm_90a", 132),
       .boostHz = 1.95e9, .loadedHz = 1.47e9, .mmaPower = 0.55,
       .launchSeconds = 1.8e-6,
       .l2Bytes = 50 * MiB, .l2BytesPerSecond = 7.5e12,
       .dramBytesPerSecond = 3.15e12, .mergedRequests = 2,
       .l1AndSharedKiB = 256,
       .l1Latency = 33, .l2Latency = 280, .dramLatency = 680,
       .fmaInterval = 1, .halfInterval = 1, .doubleInterval = 2,
       .packInterval = 2, .mmaInterval = 6, .mmaLatency = 24},
      {.name = "h200", .chip = chipWith("sm_90a", 132),
       .boostHz = 1.98e9, .loadedHz = 1.32e9, .mmaPower = 0.55,
       .launchSeconds = 1.8e-6,
       .l2Bytes = 50 * MiB, .l2BytesPerSecond = 7.5e12,
       .dramBytesPerSecond = 4.3e12, .mergedRequests = 2,
       .l1AndSharedKiB = 256,
       .l1Latency = 33, .l2Latency = 280, .dramLatency = 680,
       .fmaInterval = 1, .halfInterval = 1, .doubleInterval = 2,
       .packInterval = 2, .mmaInterval = 6, .mmaLatency = 24},
      {.name = "rtx4090", .chip = chipWith("sm_89", 128),
       .boostHz = 2.52e9, .loadedHz = 2.52e9, .launchSeconds = 1.8e-6,
       .l2Bytes = 72 * MiB, .l2BytesPerSecond = 5.0e12,
       .dramBytesPerSecond = 0.93e12, .l1AndSharedKiB = 128,
       .l1Latency = 43, .l2Latency = 273, .dramLatency = 542,
       .fmaInterval = 1, .halfInterval = 2, .doubleInterval = 64,
       .packInterval = 2, .mmaInterval = 32, .mmaLatency = 33},
  };
  // clang-format on
  return table;
}

unsigned Gpu::placesFor(unsigned clusterBlocks) const {
  if (clusterBlocks <= 2)
    return chip.multiprocessors / clusterBlocks;
  unsigned places = 0;
  for (unsigned multiprocessors : ClusteredMultiprocessors)
    places += multiprocessors / clusterBlocks;
  return places;
}

const Gpu &findGpu(std::string_view name) {
  for (const Gpu &gpu : gpus())
    if (gpu.name == name)
      return gpu;
  throw Error{Status::InvalidValue,
              concat("the simulator has no figures for the GPU '", name,
                     "'; choose one of ", gpuNames())};
}

std::string gpuNames() {
  std::string names;
  for (const Gpu &gpu : gpus())
    appendItem(names, gpu.name);
  return names;
}

} // namespace convopt::emulator::timing
