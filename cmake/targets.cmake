# Compiler settings, and the functions that declare a folder's library, tests and fuzz targets.

option(ONEBIT_LOCAL "Build quickly, with only the instruction sets and GPU kernels that this machine runs" OFF)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
# The program and the shared library are made of the same objects.
if(NOT EMSCRIPTEN)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(ONEBIT_TESTS)
  enable_testing()
endif()
if(ONEBIT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

function(onebit_configure target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  # Contraction is off because a result must not depend on which multiply and add the compiler chose to fuse.
  # GCC 12 reports overlaps and overflows that do not exist in std::string's operators (its bug 105329).
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>"
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>
    $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${ONEBIT_WERROR}>>:-Werror>)
endfunction()

# With ONEBIT_LOCAL, the target shares one precompiled header with all others that call this.
function(onebit_precompile target)
  if(NOT ONEBIT_LOCAL)
    return()
  endif()
  if(NOT TARGET onebit_precompiled)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "// Empty: it only carries the precompiled header.\n")
    add_library(onebit_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
    onebit_configure(onebit_precompiled)
    target_link_libraries(onebit_precompiled PRIVATE fmt::fmt)
    target_precompile_headers(onebit_precompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  endif()
  target_precompile_headers(${target} REUSE_FROM onebit_precompiled)
  target_compile_options(${target} PRIVATE -fPIC)  # a program's -fPIE would not match the header's
endfunction()

# For code that runs once a command or request. Its templates take much longer to compile at -O2.
function(onebit_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
endfunction()

# onebit_library(NAME SOURCES files... [USES public libraries...] [PRIVATE libraries...]) declares onebit_NAME.
function(onebit_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;PRIVATE" ${ARGN})
  add_library(onebit_${name} STATIC ${ARG_SOURCES})
  onebit_configure(onebit_${name})
  target_link_libraries(onebit_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
  if(NOT name MATCHES "^os")  # src/os does not use fmt
    onebit_precompile(onebit_${name})
  endif()
endfunction()

# onebit_test(NAME USES libraries...) builds tests/unit/NAME/*.cpp as NAME_test.
function(onebit_test name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/unit/${name}/*.cpp)
  if(NOT ONEBIT_TESTS OR NOT sources)
    return()
  endif()
  add_executable(${name}_test ${sources})
  onebit_configure(${name}_test)
  target_compile_options(${name}_test PRIVATE -O0)  # a third of the compile time; the code under test is optimised
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

# onebit_test_tool(NAME USES libraries...) builds tests/tools/NAME.cpp, a program that the Python tests drive.
function(onebit_test_tool name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  if(NOT ONEBIT_TESTS)
    return()
  endif()
  add_executable(${name} ${PROJECT_SOURCE_DIR}/tests/tools/${name}.cpp)
  onebit_configure(${name})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARG_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# onebit_fuzzer(NAME USES libraries...) builds tests/fuzz/NAME_fuzz.cpp for libFuzzer, as part of the target `fuzzers`.
if(ONEBIT_FUZZ)
  add_custom_target(fuzzers)
endif()
function(onebit_fuzzer name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  if(NOT ONEBIT_FUZZ)
    return()
  endif()
  add_executable(${name}_fuzz ${PROJECT_SOURCE_DIR}/tests/fuzz/${name}_fuzz.cpp)
  onebit_configure(${name}_fuzz)
  target_link_libraries(${name}_fuzz PRIVATE ${ARG_USES})
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzz)
endfunction()
