add_convopt_library(ConvOptTarget Ptx.cpp Ptxas.cpp Target.cpp LINK ConvOptSupport)
