add_library(ConvOptPlugin MODULE Plugin.cpp)
target_link_libraries(ConvOptPlugin PRIVATE ConvOptCompiler ConvOptSupport)
target_link_options(ConvOptPlugin PRIVATE LINKER:--no-undefined)
set_target_properties(ConvOptPlugin PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
