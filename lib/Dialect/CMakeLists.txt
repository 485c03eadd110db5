add_convopt_library(ConvOptTile IR
  Tile/IR/ClusterOps.cpp
  Tile/IR/ElementTypes.cpp
  Tile/IR/Kernel.cpp
  Tile/IR/RingOps.cpp
  Tile/IR/TileAttributes.cpp
  Tile/IR/TileDialect.cpp
  Tile/IR/TileOps.cpp
  Tile/IR/WarpgroupOps.cpp
  Tile/Transforms/AllocateShared.cpp
  Tile/Transforms/DelayDotWaits.cpp
  Tile/Transforms/DoubleBuffer.cpp
  Tile/Transforms/PingPong.cpp
  Tile/Transforms/Pipeliner.cpp
  Tile/Transforms/PromoteClusterSum.cpp
  Tile/Transforms/PromoteShared.cpp
  Tile/Transforms/SelectAtoms.cpp
  Tile/Transforms/Skeleton.cpp
  Tile/Transforms/SpecializeWarps.cpp
  Tile/Transforms/Unroll.cpp
  LINK ConvOptSchedule)
convopt_forbid_link(ConvOptTile "^ConvOptDialect$")

add_convopt_library(ConvOptDialect IR
  ConvOpt/IR/AttentionOp.cpp
  ConvOpt/IR/ConstantPool.cpp
  ConvOpt/IR/Constants.cpp
  ConvOpt/IR/ConvOps.cpp
  ConvOpt/IR/ConvOptDialect.cpp
  ConvOpt/IR/Describe.cpp
  ConvOpt/IR/ElementwiseOp.cpp
  ConvOpt/IR/Im2winOp.cpp
  ConvOpt/IR/LayerOps.cpp
  ConvOpt/IR/MatmulOp.cpp
  ConvOpt/IR/MovementOps.cpp
  ConvOpt/IR/Storage.cpp
  ConvOpt/IR/Verification.cpp
  ConvOpt/IR/Window.cpp
  ConvOpt/Transforms/Arrangement.cpp
  ConvOpt/Transforms/Assertions.cpp
  ConvOpt/Transforms/BindSizes.cpp
  ConvOpt/Transforms/CheckSupported.cpp
  ConvOpt/Transforms/ChooseLayouts.cpp
  ConvOpt/Transforms/Elementwise.cpp
  ConvOpt/Transforms/Epilogue.cpp
  ConvOpt/Transforms/ExpandIndexing.cpp
  ConvOpt/Transforms/FoldConstants.cpp
  ConvOpt/Transforms/FormAttention.cpp
  ConvOpt/Transforms/FormBanded.cpp
  ConvOpt/Transforms/FormContractions.cpp
  ConvOpt/Transforms/FormConvolutions.cpp
  ConvOpt/Transforms/FormLayers.cpp
  ConvOpt/Transforms/FormMatmul.cpp
  ConvOpt/Transforms/FormOnChip.cpp
  ConvOpt/Transforms/FormWinograd.cpp
  ConvOpt/Transforms/FuseElementwise.cpp
  ConvOpt/Transforms/Im2win.cpp
  ConvOpt/Transforms/InsertCopies.cpp
  ConvOpt/Transforms/Nest.cpp
  ConvOpt/Transforms/PlaceParts.cpp
  ConvOpt/Transforms/RowTiles.cpp
  ConvOpt/Transforms/MergeBackToBack.cpp
  ConvOpt/Transforms/MergeProducts.cpp
  ConvOpt/Transforms/ScanMask.cpp
  ConvOpt/Transforms/Statistics.cpp
  ConvOpt/Transforms/ViewBuilder.cpp
  LINK ConvOptSupport ConvOptTile)
