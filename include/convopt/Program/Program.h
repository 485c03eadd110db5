// What compiling gives: kernels, and for each function the launches that
// compute it. Plain values, with no IR.

#ifndef CONVOPT_PROGRAM_PROGRAM_H
#define CONVOPT_PROGRAM_PROGRAM_H

#include "convopt/Algebra/Size.h"
#include "convopt/Support/SharedBytes.h"
#include "convopt/Target/ElementType.h"
#include "convopt/Target/Target.h"

namespace convopt {

/// A function's argument or result.
struct TensorSpec {
  ElementType type;
  SmallVector<Size> sizes;
  SmallVector<Size> strides; ///< In elements.
  int64_t alignment;         ///< In bytes.
  /// Only the function's preparation reads it. Its extents are static.
  bool isWeight = false;
  /// "nhwc", where an op says so. Source fills it in, for people to read.
  std::string layout;
};

/// One independent `?` extent. The i-th is the symbol s<i>, and is by itself
/// the extent of at least one argument's axis.
struct RuntimeSize {
  std::string name;
  Interval range;
};

/// A condition on the run-time sizes, to check before any launch.
struct Requirement {
  Size value;
  Interval range;
  /// A noun phrase for `value`: "the padded input height".
  std::string what;
};

constexpr int64_t kPartAlignment = 256;

/// A pointer that a kernel takes.
struct BufferRef {
  enum class Kind : uint8_t {
    Argument,
    Result,
    Workspace,
    Packed,
    Constant
  } kind;
  unsigned index = 0; ///< Of the argument, the result or the constant.
  /// Within the workspace or the packed buffer; a multiple of kPartAlignment.
  Size offset;
  Size bytes; ///< Of all but arguments and results.

  bool operator==(const BufferRef &) const = default;
};

/// What cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col needs. Axes go from
/// the innermost out. Nothing is interleaved, and what lies outside reads as
/// zero. A kernel must not use the map of an empty tensor.
struct TensorMap {
  unsigned buffer; ///< Indexes Launch::buffers.
  Size offset;     ///< Of the first element within that buffer, in bytes.
  ElementType type;
  SmallVector<Size> sizes;
  SmallVector<Size> strides; ///< In bytes, of every axis but the innermost.
  /// Tiled: the box's extents. im2col: its channels, then its pixels.
  SmallVector<int> box;
  SmallVector<int> elementStrides;
  /// For each spatial axis in im2col mode; both are empty in tiled mode.
  SmallVector<int> lowerCorner, upperCorner;
  int swizzleBytes; ///< 0, 32, 64 or 128.

  bool operator==(const TensorMap &) const = default;
};

/// A kernel's parameters are `buffers`, as pointers, then `parameters`, as
/// int64_t, then `tensorMaps`, by value. Grid and block are one-dimensional,
/// and an empty grid is skipped. The kernel writes only the last `results`
/// buffers.
struct Launch {
  unsigned kernel; ///< Indexes Program::kernels.
  Size blocks;
  SmallVector<BufferRef, 0> buffers;
  SmallVector<Size> parameters;
  std::vector<TensorMap> tensorMaps;
  unsigned results = 1;

  ArrayRef<BufferRef> read() const {
    return ArrayRef(buffers).drop_back(results);
  }
  ArrayRef<BufferRef> written() const {
    return ArrayRef(buffers).take_back(results);
  }
  bool operator==(const Launch &) const = default;
};

/// What a call launches, for some of its function's sizes.
struct Variant {
  SmallVector<Interval> ranges;   ///< Of each run-time size.
  SmallVector<int64_t> multiples; ///< What each is a multiple of.
  std::vector<Requirement> requirements;
  Size workspaceBytes; ///< Aligned to 16 bytes at least; needs no initialising.
  std::vector<Launch> launches;
};

/// A weight that goes into the packed buffer as it is.
struct WeightCopy {
  unsigned argument;
  int64_t offset, bytes;
};

/// The work that depends on weights and constants alone. It fills the packed
/// buffer, which calls read in the weights' place.
struct Preparation {
  int64_t packedBytes = 0;
  std::vector<WeightCopy> copies;
  std::vector<Launch> launches;

  /// Adds a part to the packed buffer.
  BufferRef allocate(int64_t bytes) {
    int64_t offset = packedBytes;
    packedBytes += llvm::alignTo(bytes, kPartAlignment);
    return {BufferRef::Kind::Packed, 0, offset, bytes};
  }
};

struct Function {
  std::string name;
  std::vector<RuntimeSize> sizes;
  std::vector<TensorSpec> arguments, results;
  Preparation preparation;
  /// They share out the ranges of `sizes`. A call takes the first that it fits.
  std::vector<Variant> variants;

  bool hasWeights() const {
    return llvm::any_of(arguments, [](auto &spec) { return spec.isWeight; });
  }
  SmallVector<std::string> sizeNames() const {
    return llvm::to_vector(
        llvm::map_range(sizes, [](auto &size) { return size.name; }));
  }
};

/// A tensor that lies on the device for as long as its program is loaded.
struct Constant {
  int64_t bytes;
  /// Null if the program's setup computes it.
  SharedBytes data;
};

/// Where a kernel's configuration came from.
enum class Origin : uint8_t {
  Fixed,     ///< A copy or a transform, which has nothing to choose.
  Given,     ///< The op's own `config` attribute.
  Model,     ///< The cost model's first choice, within the user's pins.
  Predicted, ///< A cache entry that was never timed.
  Measured,  ///< A cache entry that was timed on a GPU.
};

struct Kernel {
  std::string name;
  int threads;
  int sharedBytes; ///< All dynamic.
  std::string config;
  Origin origin;
  /// The blocks of a cluster, as the PTX requires them. Grids are a multiple.
  int cluster = 1;
  /// Whether the blocks loop over a launch's work. The grid is then cut down to
  /// the whole clusters that the GPU holds at once.
  bool isPersistent = false;
  /// Whether it waits for the launch before it, and so may start early.
  bool isDependent = false;
  /// Sentences for `--explain`, such as why TMA was ruled out.
  std::vector<std::string> notes;
};

struct Program {
  Target target;
  std::string ptx; ///< Holds every kernel.
  std::vector<Kernel> kernels;
  std::vector<Function> functions; ///< The public ones.
  std::vector<Constant> constants;
  /// The work that depends on constants alone. It runs on loading.
  std::vector<Launch> setup;
};

/// Visits the launches of every stage of a Program, const or not.
void forEachLaunch(auto &program, auto visit) {
  llvm::for_each(program.setup, visit);
  for (auto &function : program.functions) {
    llvm::for_each(function.preparation.launches, visit);
    for (auto &variant : function.variants)
      llvm::for_each(variant.launches, visit);
  }
}

} // namespace convopt

#endif // CONVOPT_PROGRAM_PROGRAM_H
