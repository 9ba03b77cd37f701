# What the library needs. The program's further needs are in program_dependencies.cmake.

option(ONEBIT_STANDALONE "Link in every library but the C library, as the packages do" OFF)
set(ONEBIT_SOURCES "" CACHE PATH "For a system that has no builds of the libraries: see cmake/from_source.cmake")
if(ONEBIT_STANDALONE)
  include(${CMAKE_CURRENT_LIST_DIR}/standalone.cmake)
endif()

if(EMSCRIPTEN)
  add_library(Threads::Threads INTERFACE IMPORTED)  # whether there are threads is for the flags of the whole build to say
else()
  find_package(Threads REQUIRED)
endif()
if(ONEBIT_SOURCES)
  include(${CMAKE_CURRENT_LIST_DIR}/from_source.cmake)
  return()
endif()

find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
if(ONEBIT_TESTS)
  find_package(GTest REQUIRED)
endif()
