cmake_minimum_required(VERSION 3.25)
include(cmake/DefaultToolchain.cmake)
project(convopt VERSION 0.1.0 LANGUAGES C CXX)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

# A wheel of what another build has made needs nothing compiled.
if(SKBUILD AND CONVOPT_PREBUILT)
  include(InstallWheel)
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

option(CONVOPT_BUILD_TESTS "Build the unit tests" ON)

include(Prerequisites)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include(AddConvOpt)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers)
# std::stable_sort in libstdc++ 12 calls a deprecated function of its own.
add_compile_options(-Wno-deprecated-declarations)

add_subdirectory(include/convopt)
add_subdirectory(lib)
add_subdirectory(tools)
if(SKBUILD)
  include(InstallWheel)
else()
  include(InstallConvOpt)
endif()
if(CONVOPT_BUILD_TESTS)
  add_subdirectory(test)
endif()
