set(LLVM_TARGET_DEFINITIONS Softmax.td)
foreach(part decls defs)
  tablegen(MLIR Softmax.${part}.inc -gen-op-${part} -op-include-regex=row_softmax
    EXTRA_INCLUDES ${PROJECT_SOURCE_DIR}/include ${MLIR_INCLUDE_DIRS})
endforeach()

add_executable(tile-softmax Softmax.cpp ${TABLEGEN_OUTPUT})
target_include_directories(tile-softmax PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(tile-softmax SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tile-softmax PRIVATE ConvOptCompiler)
target_compile_options(tile-softmax PRIVATE -O0)
set_target_properties(tile-softmax PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
