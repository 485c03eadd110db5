add_convopt_library(ConvOptToNVVM
  ExpandMath.cpp
  TileToNVVM/Addresses.cpp
  TileToNVVM/Atoms.cpp
  TileToNVVM/BarrierRing.cpp
  TileToNVVM/DependentLaunch.cpp
  TileToNVVM/Emitter.cpp
  TileToNVVM/Exchange.cpp
  TileToNVVM/GlobalMemory.cpp
  TileToNVVM/Indexing.cpp
  TileToNVVM/MbarrierRing.cpp
  TileToNVVM/Moments.cpp
  TileToNVVM/Planes.cpp
  TileToNVVM/Preconditions.cpp
  TileToNVVM/Prologue.cpp
  TileToNVVM/Reductions.cpp
  TileToNVVM/Registers.cpp
  TileToNVVM/Roles.cpp
  TileToNVVM/SharedMemory.cpp
  TileToNVVM/Tma.cpp
  TileToNVVM/ToNVVM.cpp
  TileToNVVM/Wgmma.cpp
  ToLLVM.cpp
  LINK ConvOptTile)
add_dependencies(ConvOptToNVVM ConvOptIncGen)
# NVVM's header takes longer to compile than all else in these files.
target_precompile_headers(ConvOptToNVVM PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/LLVMIR/NVVMDialect.h>
  <mlir/Dialect/SCF/IR/SCF.h>)

add_convopt_library(ConvOptConversion IR
  ConvOptToTile/Attention.cpp
  ConvOptToTile/AttentionBuilder.cpp
  ConvOptToTile/AttentionGrad.cpp
  ConvOptToTile/BackToBack.cpp
  ConvOptToTile/DefaultConfigs.cpp
  ConvOptToTile/KernelBuilder.cpp
  ConvOptToTile/Mix.cpp
  ConvOptToTile/PhaseSteps.cpp
  ConvOptToTile/Reduce.cpp
  ConvOptToTile/Sequences.cpp
  ConvOptToTile/Stencil.cpp
  ConvOptToTile/Tile.cpp
  ConvOptToTile/WorkLoop.cpp
  LINK ConvOptDialect ConvOptImport ConvOptToNVVM)
