add_convopt_tool(conv-run convoptRunMain IR
  ConvRun.cpp
  Request.cpp
  Statistics.cpp
  LINK ConvOptCommandLine)
