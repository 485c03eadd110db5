add_convopt_library(ConvOptTarget Ptxas.cpp Target.cpp LINK ConvOptSupport)
