cmake_minimum_required(VERSION 3.20)
project(tiny-compiler LANGUAGES C CXX)

find_package(ConvOpt REQUIRED COMPONENTS CXX)

add_executable(tiny-compiler TinyCompiler.cpp)
target_link_libraries(tiny-compiler PRIVATE ConvOpt::Library)
