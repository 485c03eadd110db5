// The choices that turn one op into kernels.

#ifndef CONVOPT_SCHEDULE_CONFIG_H
#define CONVOPT_SCHEDULE_CONFIG_H

#include "convopt/Support/LLVM.h"
#include "llvm/ADT/Hashing.h"

#include <array>
#include <optional>

namespace convopt {

/// docs/tuning.md says what each means.
enum class Key : uint8_t {
  // How a convolution's operands are arranged.
  Im2win,
  ColumnAlign,
  PackInput,
  PackFilter,
  PatchH,
  PatchW,
  Halo,
  Planar,
  Prologue,
  Band,
  MergeGroups,
  MergePhases,
  Winograd,
  // How a matmul's are.
  PackA,
  PackB,
  SwapAB,
  // How attention's are.
  WidthAlign,
  StageMask,
  ScanMask,
  // How any op is tiled.
  Atom,
  TileM,
  TileN,
  TileK,
  WarpsM,
  WarpsN,
  WarpsK,
  Stages,
  Prefetch,
  Hoist,
  Producer,
  Persistent,
  Resident,
  PingPong,
  Cluster,
  Turns,
  ResidualStages,
  StoreStages,
  Unroll,
  SplitK,
  SplitTiles,
  ClusterSum,
  VectorBytes,
};
constexpr unsigned kKeyCount = unsigned(Key::VectorBytes) + 1;
inline auto allKeys() {
  return llvm::enum_seq_inclusive(Key(0), Key(kKeyCount - 1),
                                  llvm::force_iteration_on_noniterable_enum);
}

/// The most blocks that may share one sum.
constexpr int kMaxSplit = 128;
/// The most blocks in a cluster that every GPU with clusters can launch.
constexpr int kMaxClusterSize = 8;
/// The range of tile_m and tile_n.
constexpr int kLeastTileSide = 4, kMostTileSide = 512;
/// The most of tile_k.
constexpr int kMostTerms = 512;

enum class Im2win : uint8_t { Off, Global, Shared };
enum class Winograd : uint8_t { Off, Global, Shared };
enum class Atom : uint8_t { Fma, Mma, Wgmma };

/// Values for some or all keys. A partial one pins what the user chose; the
/// tuner completes it.
class Config {
public:
  /// Reads "tile_m=128,im2win=off".
  static Expected<Config> parse(StringRef text);
  /// Sets one key from its spelling, and checks the value's range.
  Error set(StringRef key, StringRef value);

  template <typename T>
  Config &set(Key key, T value) {
    values[unsigned(key)] = int(value);
    return *this;
  }
  bool has(Key key) const { return values[unsigned(key)].has_value(); }
  /// The key's value, or its default if it is not set.
  int operator[](Key key) const;
  Im2win im2win() const { return Im2win((*this)[Key::Im2win]); }
  Winograd winograd() const { return Winograd((*this)[Key::Winograd]); }
  Atom atom() const { return Atom((*this)[Key::Atom]); }
  /// Those that share a tile.
  int warps() const {
    return (*this)[Key::WarpsM] * (*this)[Key::WarpsN] * (*this)[Key::WarpsK];
  }
  /// The tiles that a block works on at once, each with warps of its own.
  int tilesAtOnce() const { return 1 + (*this)[Key::PingPong]; }
  /// Those that multiply.
  int computingWarps() const { return warps() * tilesAtOnce(); }
  /// Those that bring the operands: a producer, and beside it the prologue's.
  int feedingWarpgroups() const {
    return (*this)[Key::Producer] * (1 + (*this)[Key::Prologue]);
  }
  /// The warps that compute a halo's prologue.
  int prologueWarps() const { return (*this)[Key::Producer] ? 4 : warps(); }

  int threads() const {
    return (computingWarps() + 4 * feedingWarpgroups()) * 32;
  }

  /// Whether each block loops over tiles.
  bool isPersistent() const {
    return (*this)[Key::Persistent] || (*this)[Key::Resident];
  }

  /// The blocks of a cluster: those that share a sum, or else their fetches.
  int clusterSize() const {
    return (*this)[(*this)[Key::ClusterSum] ? Key::SplitK : Key::Cluster];
  }
  /// The last tiles, if only their sums are split; else 0.
  int tailTiles() const {
    return (*this)[Key::SplitK] > 1 ? (*this)[Key::SplitTiles] : 0;
  }
  /// The parts in which each sum, other than a tail's, leaves its kernel. With
  /// more than one, they go to the workspace, for a second kernel to add.
  int storedParts() const {
    return (*this)[Key::ClusterSum] || tailTiles() ? 1 : (*this)[Key::SplitK];
  }

  /// Whether this has every value that `pins` sets.
  bool satisfies(const Config &pins) const;

  /// The keys that are set and their values, spelled out, in the order of Key.
  SmallVector<std::pair<StringRef, std::string>> entries() const;
  /// What `parse` reads.
  std::string str() const;

  bool operator==(const Config &) const = default;
  friend llvm::hash_code hash_value(const Config &config) {
    return llvm::hash_combine_range(config.values);
  }

private:
  std::array<std::optional<int>, kKeyCount> values;
};

StringRef nameOf(Key key);
/// What the key means, in one sentence.
StringRef describe(Key key);

} // namespace convopt

#endif // CONVOPT_SCHEDULE_CONFIG_H
