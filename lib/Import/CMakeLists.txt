add_convopt_library(ConvOptImport
  ConstantGathers.cpp
  DoubleSums.cpp
  Effects.cpp
  Gathers.cpp
  Import.cpp
  Indices.cpp
  InPlace.cpp
  Movement.cpp
  NamedOps.cpp
  Onnx/Attention.cpp
  Onnx/ElementwiseRules.cpp
  Onnx/Graph.cpp
  Onnx/IndexingRules.cpp
  Onnx/Known.cpp
  Onnx/LayerRules.cpp
  Onnx/Model.cpp
  Onnx/Node.cpp
  Onnx/ProductRules.cpp
  Onnx/Scalar.cpp
  Onnx/ShapeRules.cpp
  Onnx/Tensors.cpp
  Onnx/Weights.cpp
  Outline.cpp
  Precision.cpp
  Producers.cpp
  RaiseLinalg.cpp
  RaiseReductions.cpp
  RaiseTosa.cpp
  RecognizeLayers.cpp
  Replace.cpp
  Subgraphs.cpp
  Views.cpp
  LINK ConvOptDialect ConvOptReference)
target_include_directories(ConvOptImport SYSTEM PRIVATE ${CONVOPT_PROTOZERO_INCLUDE_DIR})
add_dependencies(ConvOptImport ConvOptIncGen)
target_precompile_headers(ConvOptImport PRIVATE
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Linalg/IR/Linalg.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/Pass/Pass.h>)
