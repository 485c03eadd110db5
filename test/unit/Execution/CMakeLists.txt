add_convopt_unittest(ExecutionTests
  DeviceTensorTest.cpp
  HopperTest.cpp
  PlanTest.cpp
  PtxasTest.cpp
  LINK ConvOptExecution)
add_dependencies(ExecutionTests ConvOptEmulator)
