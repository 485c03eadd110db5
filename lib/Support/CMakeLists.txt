add_convopt_library(ConvOptSupport
  Files.cpp
  Npy.cpp
  Numbers.cpp
  LINK ${CMAKE_DL_LIBS})
