add_convopt_tool(conv-opt convoptOptMain IR ConvOpt.cpp LINK ConvOptFrontend)
