add_convopt_library(ConvOptFrontend IR
  Explain.cpp
  Settings.cpp
  Source.cpp
  LINK ConvOptCache ConvOptCompiler ConvOptExecution)
