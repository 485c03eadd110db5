add_convopt_library(ConvOptSupport
  CacheFiles.cpp
  Files.cpp
  Npy.cpp
  Numbers.cpp
  Parallel.cpp
  Progress.cpp
  Version.cpp
  LINK ${CMAKE_DL_LIBS})
set_source_files_properties(Version.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVOPT_VERSION="${PROJECT_VERSION}")
