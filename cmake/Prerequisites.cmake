# Finds what the build needs, and names all that is missing at once, before anything is compiled.

include(CheckLinkerFlag)

# require(condition what debian_packages)
macro(require condition what packages)
  if(NOT ${condition})
    list(APPEND missing "${what}")
    string(APPEND missing_packages " ${packages}")
  endif()
endmacro()

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(MLIR_FOUND AND NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "convopt needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}; "
    "set MLIR_DIR to the lib/cmake/mlir of an MLIR 22")
endif()
require(MLIR_FOUND "MLIR 22 (or set MLIR_DIR to its lib/cmake/mlir)"
  "libmlir-22-dev mlir-22-tools llvm-22-dev")

find_package(SQLite3 QUIET)
require(SQLite3_FOUND SQLite libsqlite3-dev)
find_path(CONVOPT_CURL_INCLUDE_DIR curl/curl.h)
require(CONVOPT_CURL_INCLUDE_DIR "libcurl's headers" libcurl4-openssl-dev)
find_path(CONVOPT_ZSTD_INCLUDE_DIR zstd.h)
require(CONVOPT_ZSTD_INCLUDE_DIR zstd libzstd-dev)
find_path(CONVOPT_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
require(CONVOPT_PROTOZERO_INCLUDE_DIR "protozero, a protobuf decoder" libprotozero-dev)
if(CONVOPT_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  require(GTest_FOUND GoogleTest "libgtest-dev libgmock-dev")
endif()

find_package(Libdevice QUIET)

# Only a bundle needs these, and a wheel is one.
foreach(name sqlite3 z zstd)
  find_library(CONVOPT_STATIC_${name} lib${name}.a)
endforeach()
if(SKBUILD)
  require(CONVOPT_STATIC_sqlite3 libsqlite3.a libsqlite3-dev)
  require(CONVOPT_STATIC_z libz.a zlib1g-dev)
  require(CONVOPT_STATIC_zstd libzstd.a libzstd-dev)
endif()

if(missing)
  list(JOIN missing ", " missing)
  set(complaint "convopt needs ${missing}.\nOn Debian: apt-get install${missing_packages}\n")
endif()
if(NOT EXISTS "${CONVOPT_LIBDEVICE}")
  string(APPEND complaint "convopt needs NVIDIA's libdevice.10.bc. Run scripts/build, which "
    "installs it; or install the CUDA toolkit or the Python package nvidia-nvvm, and name the file "
    "with -DCONVOPT_LIBDEVICE=.")
endif()
if(complaint)
  message(FATAL_ERROR "${complaint}")
endif()

# LLD links MLIR several times faster.
if(NOT CMAKE_EXE_LINKER_FLAGS MATCHES "-fuse-ld")
  check_linker_flag(CXX -fuse-ld=lld CONVOPT_HAS_LLD)
  if(CONVOPT_HAS_LLD)
    add_link_options(-fuse-ld=lld)
  endif()
endif()
