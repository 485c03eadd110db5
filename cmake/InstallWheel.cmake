# What the wheel adds to the Python package: a bundle's bin/ and lib/, and the C API's header. They
# come from this build, or from the build folder CONVOPT_PREBUILT, which is only read.

set(bundle ${PROJECT_BINARY_DIR}/bundle)
if(CONVOPT_PREBUILT)
  file(REAL_PATH ${CONVOPT_PREBUILT}/bundle bundle BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(NOT EXISTS ${bundle}/lib/libconvopt.so)
    message(FATAL_ERROR "CONVOPT_PREBUILT is '${CONVOPT_PREBUILT}', which holds no bundle; "
      "run scripts/build bundle, or unset it")
  endif()
  add_custom_target(bundle)
endif()

install(DIRECTORY ${bundle}/bin DESTINATION . USE_SOURCE_PERMISSIONS)
install(FILES ${bundle}/lib/libconvopt.so DESTINATION lib)
install(FILES ${bundle}/lib/emulator/libcuda.so.1 DESTINATION lib/emulator)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/convopt-c DESTINATION include)
install(DIRECTORY ${bundle}/licenses DESTINATION ${SKBUILD_METADATA_DIR} OPTIONAL)
