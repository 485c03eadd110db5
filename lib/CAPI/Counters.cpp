#include "Handles.h"

#include <atomic>

static std::array<std::atomic<uint64_t>, CONVOPT_ASSEMBLIES + 1> counters;

void convopt::capi::count(ConvOptCounter counter, uint64_t amount) {
  counters[counter] += amount;
}

uint64_t convoptCount(ConvOptCounter counter) {
  return size_t(counter) < counters.size() ? counters[counter].load() : 0;
}

uint64_t convoptLaunchCount() { return convoptCount(CONVOPT_LAUNCHES); }
