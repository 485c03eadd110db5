add_convopt_unittest(AlgebraTests
  ConfigTest.cpp
  LayoutTest.cpp
  SizeTest.cpp
  ViewTest.cpp
  LINK ConvOptAlgebra)
