find_package(SQLite3 REQUIRED)
add_convopt_library(ConvOptCache
  Cache.cpp
  Database.cpp
  JsonLines.cpp
  LINK ConvOptAlgebra ConvOptTarget SQLite::SQLite3)

add_convopt_library(ConvOptTuner IR
  Strategy.cpp
  Tuner.cpp
  LINK ConvOptFrontend ConvOptModel)

add_convopt_library(ConvOptModel IR
  BlockCost.cpp
  CostModel.cpp
  Problem.cpp
  Space.cpp
  Workload.cpp
  LINK ConvOptDialect)
