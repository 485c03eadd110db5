add_library(ConvOptRuntime STATIC Launch.c Library.c Load.c Memrefs.c Sizes.c Status.c Weights.c)
target_include_directories(ConvOptRuntime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(ConvOptRuntime PUBLIC ${CMAKE_DL_LIBS})
set_target_properties(ConvOptRuntime PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
convopt_forbid_link(ConvOptRuntime "LLVM|MLIR|ConvOpt")
