add_convopt_library(ConvOptReference IR
  Attention.cpp
  AttentionGrad.cpp
  Constant.cpp
  Convolution.cpp
  Elementwise.cpp
  Integer.cpp
  Interpreter.cpp
  Layers.cpp
  Matmul.cpp
  Movement.cpp
  Rules.cpp
  Scalar.cpp
  Tensor.cpp
  LINK ConvOptSupport)
convopt_forbid_link(ConvOptReference "ConvOpt(Algebra|Dialect|Tile|Compiler)")
