add_convopt_unittest(SupportTests
  FilesTest.cpp
  NpyTest.cpp
  NumbersTest.cpp
  LINK ConvOptSupport)
