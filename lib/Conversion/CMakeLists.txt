add_convopt_library(ConvOptConversion IR
  ConvOptToTile/KernelBuilder.cpp
  ConvOptToTile/Tile.cpp
  TileToNVVM/Addresses.cpp
  TileToNVVM/Atoms.cpp
  TileToNVVM/Emitter.cpp
  TileToNVVM/GlobalMemory.cpp
  TileToNVVM/Registers.cpp
  TileToNVVM/SharedMemory.cpp
  TileToNVVM/ToNVVM.cpp
  ToLLVM.cpp
  LINK ConvOptDialect ConvOptTile)
