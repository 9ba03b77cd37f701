cmake_minimum_required(VERSION 3.25)
project(onebit VERSION 0.1.0 LANGUAGES CXX)

option(ONEBIT_TESTS "Build the tests" OFF)
option(ONEBIT_WERROR "Treat warnings as errors" OFF)
option(ONEBIT_FUZZ "Build the fuzz targets (needs clang)" OFF)
set(ONEBIT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/targets.cmake)
include(cmake/dependencies.cmake)

# Each folder may use only those before it.
foreach(folder base quant formats graph models stream cpu gpu jinja text grammar chat cache engine gate convert hub npu
               eval rag server cli)
  add_subdirectory(src/${folder})
endforeach()
