add_convopt_library(ConvOptAlgebra
  Config.cpp
  Size.cpp)
