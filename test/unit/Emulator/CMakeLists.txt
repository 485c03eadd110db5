add_convopt_unittest(EmulatorTests
  ControlFlowTest.cpp
  DriverTest.cpp
  Harness.cpp
  InstructionTest.cpp
  MatrixTest.cpp
  ModuleTest.cpp
  SanitizerTest.cpp
  StatisticsTest.cpp
  LINK ConvOptEmulator
)
