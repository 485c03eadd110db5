add_convopt_library(ConvOptConversion IR
  ConvOptToTile/Attention.cpp
  ConvOptToTile/KernelBuilder.cpp
  ConvOptToTile/Tile.cpp
  TileToNVVM/Addresses.cpp
  TileToNVVM/Atoms.cpp
  TileToNVVM/Emitter.cpp
  TileToNVVM/GlobalMemory.cpp
  TileToNVVM/Reductions.cpp
  TileToNVVM/Registers.cpp
  TileToNVVM/SharedMemory.cpp
  TileToNVVM/ToNVVM.cpp
  ExpandMath.cpp
  ToLLVM.cpp
  LINK ConvOptDialect ConvOptTile)
