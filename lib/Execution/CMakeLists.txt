add_convopt_library(ConvOptExecution
  Check.cpp
  CheckBlocks.cpp
  Device.cpp
  DeviceTensor.cpp
  Elements.cpp
  Emulator.cpp
  Executable.cpp
  GuardZones.cpp
  Invocation.cpp
  Plan.cpp
  Timing.cpp
  LINK ConvOptAlgebra ConvOptReference ConvOptRuntime ConvOptSupport ConvOptTarget)
