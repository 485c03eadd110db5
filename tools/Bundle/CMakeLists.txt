# The target `bundle` links the build's own objects again, into build/bundle/{bin,lib}, so that
# they need nothing of the host but glibc and libgcc. scripts/bundle and the wheel pack them.

set(bundle ${PROJECT_BINARY_DIR}/bundle)
add_custom_target(bundle)

# Whole paths, because MLIR's CMake targets would bring in libLLVM.so. The linker takes from an
# archive only what is used.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a ${MLIR_INSTALL_PREFIX}/lib/libMLIR*.a)
foreach(name sqlite3 z zstd)
  if(NOT CONVOPT_STATIC_${name})
    add_custom_command(TARGET bundle POST_BUILD VERBATIM
      COMMAND ${CMAKE_COMMAND} -E echo "error: a bundle needs lib${name}.a; install it"
      COMMAND ${CMAKE_COMMAND} -E false)
    return()
  endif()
  list(APPEND archives ${CONVOPT_STATIC_${name}})
endforeach()

# The notices of what is linked in.
foreach(package llvm-22 libprotozero libsqlite3 libzstd zlib1g)
  set(notice /usr/share/doc/${package}-dev/copyright)
  if(EXISTS ${notice})
    configure_file(${notice} ${bundle}/licenses/${package} COPYONLY)
  endif()
endforeach()
if(CONVOPT_LIBDEVICE_LICENSE)
  configure_file(${CONVOPT_LIBDEVICE_LICENSE} ${bundle}/licenses/libdevice COPYONLY)
endif()

# add_bundled_library(name objects folder exports)
#
# A shared library of the target `objects`, which shows only what the version script `exports` names.
function(add_bundled_library name objects folder exports)
  add_library(${name} SHARED $<TARGET_OBJECTS:${objects}> OlderGlibc.c)
  target_link_options(${name} PRIVATE -static-libstdc++
    LINKER:--version-script=${exports},--no-undefined,--gc-sections,--as-needed,--strip-all)
  set_target_properties(${name} PROPERTIES
    LINKER_LANGUAGE CXX
    LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${bundle}/${folder}
    SKIP_BUILD_RPATH ON)
  add_dependencies(bundle ${name})
endfunction()

add_bundled_library(bundled-emulator ConvOptEmulator lib/emulator
  ${PROJECT_SOURCE_DIR}/lib/Emulator/Exports.map)
target_link_libraries(bundled-emulator PRIVATE ${CONVOPT_STATIC_zstd})
target_link_options(bundled-emulator PRIVATE LINKER:-Bsymbolic)
set_target_properties(bundled-emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_bundled_library(bundled-convopt ConvOptCAPI lib ${PROJECT_SOURCE_DIR}/lib/CAPI/Exports.map)
set_target_properties(bundled-convopt PROPERTIES OUTPUT_NAME convopt)
get_property(libraries GLOBAL PROPERTY CONVOPT_LIBRARIES)
foreach(library ${libraries} ConvOptRuntime)
  list(PREPEND archives $<TARGET_FILE:${library}>)
  add_dependencies(bundled-convopt ${library})
endforeach()
# They are in no order, which matters to GNU ld.
target_link_libraries(bundled-convopt PRIVATE -Wl,--start-group ${archives} -Wl,--end-group)

get_property(tools GLOBAL PROPERTY CONVOPT_TOOLS)
foreach(tool ${tools})
  get_target_property(entry ${tool} CONVOPT_TOOL_ENTRY)
  target_link_options(bundled-convopt PRIVATE LINKER:--undefined=${entry})
  add_executable(bundled-${tool} $<TARGET_OBJECTS:${tool}>)
  target_link_libraries(bundled-${tool} PRIVATE bundled-convopt)
  set_target_properties(bundled-${tool} PROPERTIES
    LINKER_LANGUAGE C
    OUTPUT_NAME ${tool}
    RUNTIME_OUTPUT_DIRECTORY ${bundle}/bin
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH $ORIGIN/../lib)
  add_dependencies(bundle bundled-${tool})
endforeach()
