# convopt_add_library(name file.mlir [TARGETS sm_80 h100 ...] [DIMS n=0:1:8:64 ...]
#                     [CACHE tuning.sqlite] [REQUIRE_TUNED] [SHARED] [OPTIONS flags...])
#
# Runs `conv-compile --emit=library` when building. Linking the target `name` gives <name.h> and the
# static library, or with SHARED the shared one. It is built again when the file or CACHE changes.
function(convopt_add_library name file)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "REQUIRE_TUNED;SHARED" "CACHE" "TARGETS;DIMS;OPTIONS")
  if(ARG_UNPARSED_ARGUMENTS OR ARG_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "convopt_add_library: cannot read '${ARG_UNPARSED_ARGUMENTS}"
      "${ARG_KEYWORDS_MISSING_VALUES}'; expected TARGETS, DIMS, CACHE or OPTIONS with values, "
      "REQUIRE_TUNED or SHARED")
  endif()

  get_filename_component(file "${file}" ABSOLUTE)
  set(inputs "${file}")
  list(TRANSFORM ARG_DIMS PREPEND --dim=)
  set(flags ${ARG_DIMS} ${ARG_OPTIONS})
  if(ARG_TARGETS)
    list(JOIN ARG_TARGETS , targets)
    list(APPEND flags --target=${targets})
  endif()
  if(ARG_CACHE)
    get_filename_component(cache "${ARG_CACHE}" ABSOLUTE)
    list(APPEND flags "--cache=${cache}")
    list(APPEND inputs "${cache}")
  endif()
  if(ARG_REQUIRE_TUNED)
    list(APPEND flags --require-tuned)
  endif()
  set(environment)
  if(CMAKE_C_COMPILER)
    # What CMake gives its own C files, so that the library suits the program that links it.
    set(c_flags "${CMAKE_C_FLAGS}")
    if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
      string(APPEND c_flags " ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
    endif()
    if(CMAKE_C_COMPILER_EXTERNAL_TOOLCHAIN AND CMAKE_C_COMPILE_OPTIONS_EXTERNAL_TOOLCHAIN)
      string(APPEND c_flags " ${CMAKE_C_COMPILE_OPTIONS_EXTERNAL_TOOLCHAIN}"
        "'${CMAKE_C_COMPILER_EXTERNAL_TOOLCHAIN}'")
    endif()
    if(CMAKE_SYSROOT)
      string(APPEND c_flags " --sysroot='${CMAKE_SYSROOT}'")
    endif()
    set(environment "CC='${CMAKE_C_COMPILER}' ${CMAKE_C_COMPILER_ARG1}" "CFLAGS=${c_flags}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.convopt")
  set(static "${folder}/lib${name}.a")
  set(shared "${folder}/lib${name}.so")
  add_custom_command(OUTPUT "${folder}/${name}.h" "${static}" "${shared}"
    BYPRODUCTS "${folder}/${name}Config.cmake"
    COMMAND ${CMAKE_COMMAND} -E env ${environment} $<TARGET_FILE:ConvOpt::conv-compile>
      "${file}" --emit=library -o "${folder}/${name}" ${flags}
    DEPENDS ${inputs} $<TARGET_FILE:ConvOpt::conv-compile>
    COMMENT "Generating the library ${name}"
    VERBATIM)
  add_custom_target(${name}-generate ALL DEPENDS "${folder}/${name}.h" "${static}" "${shared}")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}-generate)
  target_include_directories(${name} INTERFACE "${folder}")
  if(ARG_SHARED)
    target_link_libraries(${name} INTERFACE "${shared}")
  else()
    target_link_libraries(${name} INTERFACE "${static}" ${CMAKE_DL_LIBS})
  endif()
endfunction()
