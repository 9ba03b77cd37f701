cmake_minimum_required(VERSION 3.25)
project(onebit VERSION 0.1.0 LANGUAGES CXX)

option(ONEBIT_PROGRAM "Build the program as well as the library" ${PROJECT_IS_TOP_LEVEL})
option(ONEBIT_TESTS "Build the tests" OFF)
option(ONEBIT_WERROR "Treat warnings as errors" OFF)
option(ONEBIT_FUZZ "Build the fuzz targets (needs clang)" OFF)
set(ONEBIT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc is found")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
elseif(NOT CMAKE_BUILD_TYPE AND NOT MSVC)
  # Unoptimised kernels are many times slower. This reaches no further than onebit's own folders.
  string(APPEND CMAKE_CXX_FLAGS " -O2 -DNDEBUG")
endif()

include(cmake/targets.cmake)
include(cmake/dependencies.cmake)

# Each folder may use only those before it.
set(folders os base image quant formats graph tokenizer models backends/streaming backends/cpu backends/gpu
  jinja sampling grammar chat cache engine gate convert runtime capi)
if(ONEBIT_PROGRAM)
  include(cmake/program_dependencies.cmake)
  list(APPEND folders net hub npu eval rag server cli)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(src/${folder})
endforeach()
if(EMSCRIPTEN)
  add_subdirectory(web)
endif()
