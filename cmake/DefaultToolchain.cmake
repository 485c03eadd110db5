# What a build uses unless it is told otherwise. This comes before project().

if(NOT DEFINED CMAKE_C_COMPILER AND NOT DEFINED CMAKE_CXX_COMPILER
   AND NOT DEFINED CMAKE_TOOLCHAIN_FILE AND "$ENV{CC}$ENV{CXX}" STREQUAL "")
  find_program(clang clang-22 NO_CACHE)
  find_program(clangxx clang++-22 NO_CACHE)
  if(clang AND clangxx)
    set(CMAKE_C_COMPILER ${clang})
    set(CMAKE_CXX_COMPILER ${clangxx})
  endif()
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
# Assertions stay on: they cost little, and the build that users run is the one that is tested.
set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "The C++ flags of a Release build")
