add_convopt_library(ConvOptAlgebra
  Atom.cpp
  Config.cpp
  Layout.cpp
  SharedLayout.cpp
  Size.cpp
  View.cpp)
