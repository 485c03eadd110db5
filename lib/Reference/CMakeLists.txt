add_convopt_library(ConvOptReference IR
  Attention.cpp
  Convolution.cpp
  Interpreter.cpp
  Matmul.cpp
  Rules.cpp
  Tensor.cpp
  LINK ConvOptSupport)
convopt_forbid_link(ConvOptReference "ConvOpt(Algebra|Dialect|Tile|Compiler)")
