cmake_minimum_required(VERSION 3.20)
project(example LANGUAGES C)

find_package(ConvOpt REQUIRED)
# Batches go from 0 to 64, with kernels of their own for up to 1, 8 and 64.
convopt_add_library(model model.mlir TARGETS sm_80 sm_90a DIMS n=0:1:8:64)

add_executable(example main.c)
target_link_libraries(example PRIVATE model m)
