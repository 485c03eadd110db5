add_convopt_library(ConvOptImport
  DoubleSums.cpp
  Effects.cpp
  Import.cpp
  Indices.cpp
  InPlace.cpp
  NamedOps.cpp
  Outline.cpp
  Producers.cpp
  RaiseLinalg.cpp
  RaiseReductions.cpp
  RaiseTosa.cpp
  RecognizeLayers.cpp
  Replace.cpp
  Subgraphs.cpp
  Views.cpp
  LINK ConvOptDialect ConvOptReference)
add_dependencies(ConvOptImport ConvOptIncGen)
target_precompile_headers(ConvOptImport PRIVATE
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Linalg/IR/Linalg.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/Pass/Pass.h>)
