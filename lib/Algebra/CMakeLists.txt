add_convopt_library(ConvOptAlgebra
  Atom.cpp
  Config.cpp
  Layout.cpp
  SharedLayout.cpp
  Size.cpp
  Tma.cpp
  View.cpp)
