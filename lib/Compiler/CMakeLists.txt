add_convopt_library(ConvOptCompiler IR
  Compiler.cpp
  Configure.cpp
  Dialects.cpp
  Pipeline.cpp
  Plan.cpp
  LINK ConvOptConversion ConvOptModel)
