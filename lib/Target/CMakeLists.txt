add_convopt_library(ConvOptTarget Target.cpp)
