# LLVM's and MLIR's headers and libraries.
add_library(ConvOptLLVM INTERFACE)
target_include_directories(ConvOptLLVM SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_include_directories(ConvOptLLVM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(ConvOptLLVM INTERFACE cxx_std_20)
target_link_libraries(ConvOptLLVM INTERFACE MLIR LLVM)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(ConvOptLLVM INTERFACE -fno-rtti)
endif()

# The MLIR headers that nearly every pass includes, compiled once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(ConvOptPrecompiled STATIC ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(ConvOptPrecompiled PRIVATE ConvOptLLVM)
target_compile_options(ConvOptPrecompiled PRIVATE -Wall -Wextra -Wno-unused-parameter)
target_precompile_headers(ConvOptPrecompiled PRIVATE
  <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

# add_convopt_library(name [IR] sources... [LINK libraries...])
#
# A static library over LLVM. IR marks one that works on MLIR, and so needs the generated headers
# and gains from the precompiled ones.
function(add_convopt_library name)
  cmake_parse_arguments(ARG "IR" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK} ConvOptLLVM)
  set_property(GLOBAL APPEND PROPERTY CONVOPT_LIBRARIES ${name})
  if(ARG_IR)
    add_dependencies(${name} ConvOptIncGen)
    target_precompile_headers(${name} REUSE_FROM ConvOptPrecompiled)
  endif()
endfunction()

# convopt_forbid_link(target pattern)
#
# Stops the configuration if `target` links, directly or not, a library that matches `pattern`.
function(convopt_forbid_link target pattern)
  set(pending ${target})
  while(pending)
    list(POP_FRONT pending next)
    if(NOT next STREQUAL target AND next MATCHES "${pattern}")
      message(FATAL_ERROR "${target} must not link ${next}; see docs/architecture.md")
    endif()
    if(TARGET ${next} AND NOT next IN_LIST seen)
      list(APPEND seen ${next})
      foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
        get_target_property(libraries ${next} ${property})
        if(libraries)
          list(APPEND pending ${libraries})
        endif()
      endforeach()
    endif()
  endwhile()
endfunction()

# add_convopt_tool(name entry sources... [LINK libraries...])
#
# A tool whose work is the C function `entry(argc, argv)`. That lives in a library apart from
# `main`, so that a bundle can put every tool's into the one libconvopt.so.
function(add_convopt_tool name entry)
  add_convopt_library(${name}-main ${ARGN})
  add_executable(${name} ${PROJECT_SOURCE_DIR}/tools/Main.c)
  target_compile_definitions(${name} PRIVATE CONVOPT_TOOL_ENTRY=${entry})
  target_link_libraries(${name} PRIVATE ${name}-main)
  set_target_properties(${name} PROPERTIES CONVOPT_TOOL_ENTRY ${entry})
  set_property(GLOBAL APPEND PROPERTY CONVOPT_TOOLS ${name})
endfunction()

# add_convopt_unittest(name sources... [LINK libraries...])
#
# A GoogleTest program. scripts/test runs all that it finds in their folder.
function(add_convopt_unittest name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  # A test's own code runs once, so optimising it only slows the build.
  target_compile_options(${name} PRIVATE -O0)
  target_precompile_headers(${name} REUSE_FROM ConvOptTestPrecompiled)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unittests)
endfunction()
