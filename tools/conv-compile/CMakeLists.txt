add_convopt_tool(conv-compile convoptCompileMain IR ConvCompile.cpp
  LINK ConvOptCommandLine ConvOptLibrary)
