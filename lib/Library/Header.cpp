// What a library's users read: its header and its CMake package file.

#include "Parts.h"

#include "convopt/Program/Elements.h"
#include "convopt/Support/Version.h"
#include "llvm/ADT/SetVector.h"

#include <set>

using namespace convopt;
using namespace convopt::library;

constexpr size_t kColumns = 100;

namespace {
/// The first CUDA release that reads a version of PTX, and its Linux driver.
struct Release {
  int ptxVersion, cudaVersion, driver;
};
} // namespace

static Release releaseFor(const LibraryTarget &target) {
  static constexpr Release kReleases[] = {
      {65, 10020, 440}, {70, 11000, 450}, {75, 11050, 495},
      {78, 11080, 520}, {80, 12000, 525}, {86, 12070, 565},
      {87, 12080, 570}, {88, 12090, 575}, {90, 13000, 580}};
  return *std::ranges::lower_bound(
      kReleases, std::end(kReleases) - 1,
      target.program.target.architecture->ptxVersion, {}, &Release::ptxVersion);
}

static void describeTarget(raw_ostream &os, const LibraryTarget &target) {
  int chosen = 0, measured = 0;
  for (const Kernel &kernel : target.program.kernels) {
    chosen += kernel.origin != Origin::Fixed;
    measured += kernel.origin == Origin::Measured;
  }
  Release release = releaseFor(target);
  os << llvm::formatv(" *   {0,-10} driver {1} (CUDA {2}.{3}) or later; {4} of "
                      "{5} kernels tuned on a GPU\n",
                      target.fallbackFrom ? "fallback"
                                          : target.program.target.name(),
                      release.driver, release.cudaVersion / 1000,
                      release.cudaVersion % 1000 / 10, measured, chosen);
}

static void writeStatuses(raw_ostream &os, StringRef macro) {
  llvm::ListSeparator separator(",\n");
  os << "enum {\n";
  for (auto [name, status] : statuses())
    os << separator << "  /* " << convoptRtStatusString(status) << " */\n  "
       << macro << '_' << name << " = " << int(status);
  os << "\n};\n";
}

/// Breaks the line between parameters.
static void declare(raw_ostream &os, StringRef prototype) {
  size_t column = 0;
  for (StringRef piece : llvm::split(prototype, ", ")) {
    if (column + piece.size() + 3 > kColumns && column > 0) {
      os << ",\n    ";
      column = 4;
    } else if (column > 0) {
      os << ", ";
      column += 2;
    }
    os << piece;
    column += piece.size();
  }
  os << ";\n";
}

static void describeTensor(raw_ostream &os, const llvm::Twine &name,
                           const TensorSpec &spec,
                           ArrayRef<std::string> sizeNames) {
  auto list = [&](ArrayRef<Size> sizes) {
    return llvm::join(
        llvm::map_range(sizes,
                        [&](const Size &size) { return size.str(sizeNames); }),
        ", ");
  };
  os << llvm::formatv(
      " *   {0,-10} {1}{2} [{3}], ", name.str(), nameOf(spec.type),
      spec.type == ElementType::I1 ? " (a byte each)" : "", list(spec.sizes));
  if (!spec.layout.empty())
    os << spec.layout << ", ";
  if (spec.strides == denseStrides(spec.sizes))
    os << "dense row-major";
  else
    os << "with strides [" << list(spec.strides) << "] in elements";
  os << ", aligned to " << spec.alignment << " bytes"
     << (spec.isWeight ? "; a weight\n" : "\n");
}

/// Names only the bounds that sizes within `ranges` can pass.
static std::string describe(const Requirement &need, ArrayRef<Interval> ranges,
                            ArrayRef<std::string> sizeNames) {
  Interval reach = need.value.range(ranges);
  SmallVector<std::string> bounds;
  if (reach.min < need.range.min)
    bounds.push_back("at least " + std::to_string(need.range.min));
  if (reach.max > need.range.max)
    bounds.push_back("at most " + std::to_string(need.range.max));
  return llvm::formatv(" *     {0}, {1}, is {2}\n", need.value.str(sizeNames),
                       quote(need.what), llvm::join(bounds, " and "));
}

/// Those of every variant and target: sizes that meet them all suit any GPU.
static void describeRequirements(raw_ostream &os,
                                 ArrayRef<LibraryTarget> targets,
                                 size_t number) {
  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>>
      lines;
  for (const LibraryTarget &target : targets) {
    const Function &function = target.program.functions[number];
    // Only the last variant has none to fall back on.
    for (auto [name, multiple] :
         llvm::zip_equal(Interface::sizeNames(function),
                         function.variants.back().multiples))
      if (multiple > 1)
        lines.insert(
            llvm::formatv(" *     {0} is a multiple of {1}\n", name, multiple));
    for (const Variant &variant : function.variants)
      for (const Requirement &need : variant.requirements)
        lines.insert(
            describe(need, variant.ranges, Interface::sizeNames(function)));
  }
  if (!lines.empty())
    os << " *\n *   Within those ranges, a call may be refused unless\n"
       << llvm::join(lines, "");
}

static void writeFunction(raw_ostream &os, const Interface &interface,
                          ArrayRef<LibraryTarget> targets, size_t number) {
  const Function &function = targets.front().program.functions[number];
  SmallVector<std::string> sizeNames = Interface::sizeNames(function);
  os << "\n/* The function " << quote(function.name) << ".\n *\n";
  for (auto [index, spec] : llvm::enumerate(function.arguments))
    describeTensor(os, "arg" + llvm::Twine(index), spec, sizeNames);
  for (auto [index, spec] : llvm::enumerate(function.results))
    describeTensor(os, "result" + llvm::Twine(index), spec, sizeNames);
  for (auto [name, size] : llvm::zip_equal(sizeNames, function.sizes))
    os << llvm::formatv(" *   {0,-10} from {1} to {2}\n", name, size.range.min,
                        size.range.max);
  describeRequirements(os, targets, number);
  os << " */\n";
  if (function.hasWeights()) {
    declare(os, interface.packedSize(function));
    declare(os, interface.prepare(function));
  }
  declare(os, interface.workspaceSize(function));
  declare(os, interface.call(function));
}

std::string library::writeHeader(const Interface &interface,
                                 ArrayRef<LibraryTarget> targets) {
  std::string text, macro = StringRef(interface.prefix).upper();
  llvm::raw_string_ostream os(text);
  os << llvm::formatv(
      R"(/* Generated by convopt {0}. The library needs libc, and loads NVIDIA's driver when a context is
 * created. It has kernels for these targets:
 *
)",
      version());
  int oldest = INT_MAX;
  for (const LibraryTarget &target : targets) {
    describeTarget(os, target);
    oldest = std::min(oldest, releaseFor(target).cudaVersion);
  }
  os << llvm::formatv(R"( *
 * Tensors, the workspace and the packed weights are device memory; the last two are aligned to {3}
 * bytes. A result overlaps nothing, and what is empty may be null. `stream` is a CUstream, a
 * cudaStream_t or null. A call checks its sizes and pointers, and then only enqueues work, so a CUDA
 * graph can capture it. Any number of threads may use one context at once.
 *
 *   ..._workspace_size  The bytes that serve these sizes and all smaller ones, or 0 if a size is
 *                       out of range. A workspace needs no initialising, and serves one call at a
 *                       time.
 *   ..._prepare         Fills `packed`, of ..._packed_size bytes, from the weights. Calls read it
 *                       in their place. It serves contexts of the same target.
 */

#ifndef {0}_CONVOPT_H
#define {0}_CONVOPT_H

#include <stddef.h>
#include <stdint.h>

/* The least cuDriverGetVersion at which any of the targets loads. */
#define {1}_MIN_CUDA_VERSION {2}

#ifdef __cplusplus
extern "C" {{
#endif

/* What the functions that return int return. */
)",
                      interface.prefix, macro, oldest, CONVOPT_RT_ALIGNMENT);
  writeStatuses(os, macro);
  os << llvm::formatv(R"(const char *{0}_status_string(int status);
/* The particulars of this thread's latest failure, such as which pointer was misaligned. */
const char *{0}_last_error(void);

typedef struct {0}_context {0}_context;
/* Loads the kernels that best suit the GPU into the current CUDA context, where all calls then run. */
{1}{2};
/* Its calls must have finished, and its CUDA context must still exist. Null does nothing. */
void {0}_destroy({0}_context *context);
/* The target that was picked, as listed above. */
const char *{0}_target(const {0}_context *context);
)",
                      interface.prefix,
                      interface.hasWeightsFile
                          ? "/* The path is that of " + interface.name +
                                ".weights, which is read only here. */\n"
                          : "",
                      interface.createContext());
  for (size_t number : llvm::seq(targets.front().program.functions.size()))
    writeFunction(os, interface, targets, number);
  os << "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return text;
}

std::string library::writePackage(const Interface &interface) {
  // The static library has the first claim to the package's own name.
  StringRef shared = interface.name == "shared" ? "dynamic" : "shared";
  return llvm::formatv(
      R"(# Generated by convopt {1}. find_package({0}) gives {0}::{0}, which is static, and
# {0}::{2}.
if(NOT TARGET {0}::{0})
  add_library({0}::{0} STATIC IMPORTED)
  set_target_properties({0}::{0} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}/lib{0}.a"
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_LIBRARIES "${{CMAKE_DL_LIBS}")
  add_library({0}::{2} SHARED IMPORTED)
  set_target_properties({0}::{2} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}/lib{0}.so"
    IMPORTED_SONAME "lib{0}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}")
endif()
)",
      interface.name, version(), shared);
}
