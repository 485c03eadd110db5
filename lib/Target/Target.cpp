#include "convopt/Target/Target.h"

using namespace convopt;

constexpr int KiB = 1024;

static constexpr Architecture kArchitectures[] = {
    {"sm_75", 75, 65, 1024, 16, 64 * KiB, 64 * KiB},
    {"sm_80", 80, 75, 2048, 32, 164 * KiB, 163 * KiB},
    {"sm_86", 86, 75, 1536, 16, 100 * KiB, 99 * KiB},
    {"sm_89", 89, 78, 1536, 24, 100 * KiB, 99 * KiB},
    {"sm_90a", 90, 80, 2048, 32, 228 * KiB, 227 * KiB},
    {"sm_100", 100, 86, 2048, 32, 228 * KiB, 227 * KiB},
    {"sm_120", 120, 87, 1536, 24, 100 * KiB, 99 * KiB},
};

/// The first of each architecture is its typical one.
static constexpr Gpu kGpus[] = {
    {"t4", "sm_75", 40, 1.59, 65, 8.1, 320, 4},
    {"rtx2080ti", "sm_75", 68, 1.545, 53.8, 13.4, 616, 5},
    {"a100", "sm_80", 108, 1.41, 312, 19.5, 2039, 40},
    {"a30", "sm_80", 56, 1.44, 165, 10.3, 933, 24},
    {"a10", "sm_86", 72, 1.695, 125, 31.2, 600, 6},
    {"a40", "sm_86", 84, 1.74, 149.7, 37.4, 696, 6},
    {"rtx3090", "sm_86", 82, 1.695, 71, 35.6, 936, 6},
    {"l4", "sm_89", 58, 2.04, 121, 30.3, 300, 48},
    {"l40s", "sm_89", 142, 2.52, 362, 91.6, 864, 96},
    {"rtx4090", "sm_89", 128, 2.52, 165.2, 82.6, 1008, 72},
    {"h100", "sm_90a", 132, 1.83, 989, 67, 3352, 50},
    {"h200", "sm_90a", 132, 1.83, 989, 67, 4800, 50},
    {"b200", "sm_100", 148, 1.965, 2250, 75, 8000, 126},
    {"rtx5090", "sm_120", 170, 2.407, 209.5, 104.8, 1792, 96},
};

static Target typical(const Architecture &architecture) {
  const Gpu *gpu = llvm::find_if(kGpus, [&](const Gpu &candidate) {
    return candidate.architecture == architecture.name;
  });
  return {&architecture, gpu, /*namesGpu=*/false};
}

Expected<Target> Target::parse(StringRef name) {
  SmallVector<StringRef> known;
  for (const Architecture &architecture : kArchitectures) {
    if (name.equals_insensitive(architecture.name))
      return typical(architecture);
    known.push_back(architecture.name);
  }
  for (const Gpu &gpu : kGpus) {
    if (name.equals_insensitive(gpu.name))
      return Target{llvm::cantFail(parse(gpu.architecture)).architecture, &gpu,
                    /*namesGpu=*/true};
    known.push_back(gpu.name);
  }
  return makeError("unknown target '{0}'; use one of {1}", name,
                   llvm::join(known, ", "));
}

/// Whether a run of the words in "NVIDIA GeForce RTX 4090" spells "rtx4090".
static bool spells(StringRef productName, StringRef name) {
  SmallVector<StringRef> words;
  llvm::SplitString(productName, words, " -");
  for (size_t first = 0; first < words.size(); ++first) {
    StringRef rest = name;
    for (StringRef word : ArrayRef(words).drop_front(first))
      if (!rest.consume_front_insensitive(word))
        break;
    if (rest.empty())
      return true;
  }
  return false;
}

Expected<Target> Target::forDevice(StringRef productName, int capability) {
  // Code for an earlier minor revision runs on the later ones.
  for (const Architecture &architecture : llvm::reverse(kArchitectures)) {
    if (architecture.capability > capability ||
        architecture.capability / 10 != capability / 10)
      continue;
    for (const Gpu &gpu : kGpus)
      if (gpu.architecture == architecture.name &&
          spells(productName, gpu.name))
        return Target{&architecture, &gpu, /*namesGpu=*/true};
    return typical(architecture);
  }
  return makeError("{0} has compute capability {1}.{2}, but convopt needs 7.5, "
                   "8.x, 9.0, 10.x or 12.x; use --device=emulator",
                   productName, capability / 10, capability % 10);
}

Target Target::fallback() { return llvm::cantFail(parse("sm_80")); }
