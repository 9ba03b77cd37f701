# Finds clang as ONEBIT_HIP asks, sets ONEBIT_HAS_HIP, chooses the architectures, and compiles kernels for them.
# Nothing of ROCm is needed.

set(ONEBIT_HIP AUTO CACHE STRING "Build the HIP back end: ON, OFF, or AUTO for wherever an AMD GPU is found")
set(ONEBIT_HIP_ARCHITECTURES "" CACHE STRING "AMD's architectures to build for; empty for this machine's")
set(ONEBIT_HAS_HIP OFF)

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/radeons.sh OUTPUT_VARIABLE radeons)
string(REGEX MATCHALL "gfx[0-9a-f]+" radeons "${radeons}")
if(NOT ONEBIT_HIP OR (ONEBIT_HIP STREQUAL AUTO AND NOT radeons))
  return()
endif()

find_program(ONEBIT_HIP_COMPILER NAMES clang++-19 clang++ PATHS /opt/rocm/llvm/bin)
set(problem "clang++ was not found")
if(ONEBIT_HIP_COMPILER)
  execute_process(COMMAND ${ONEBIT_HIP_COMPILER} -dumpversion OUTPUT_VARIABLE version OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${ONEBIT_HIP_COMPILER} -print-prog-name=lld OUTPUT_VARIABLE lld OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(version VERSION_LESS 19)
    set(problem "${ONEBIT_HIP_COMPILER} is older than clang 19")
  elseif(NOT EXISTS "${lld}")
    set(problem "${ONEBIT_HIP_COMPILER} has no lld")
  else()
    set(problem "")
  endif()
endif()
if(problem)
  unset(ONEBIT_HIP_COMPILER CACHE)
  if(ONEBIT_HIP STREQUAL AUTO)
    message(WARNING "Building without support for this machine's AMD GPU: ${problem}")
    return()
  endif()
  message(FATAL_ERROR "ONEBIT_HIP is ${ONEBIT_HIP}, but ${problem}")
endif()

if(NOT ONEBIT_HIP_ARCHITECTURES)
  set(ONEBIT_HIP_ARCHITECTURES ${radeons})
  if(NOT ONEBIT_HIP STREQUAL AUTO)
    list(APPEND ONEBIT_HIP_ARCHITECTURES gfx1151 gfx1100 gfx942)
  endif()
  list(REMOVE_DUPLICATES ONEBIT_HIP_ARCHITECTURES)
endif()
set(ONEBIT_HAS_HIP ON)

# onebit_hip_objects(VARIABLE sources...): host objects, each holding its kernels' code for every architecture.
function(onebit_hip_objects variable)
  list(TRANSFORM ONEBIT_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
  # clang's limits on unrolling and inlining are raised, or arrays and the kernels' arguments would be kept in memory.
  set(flags -x hip -std=c++20 -O2 -fPIC -nogpuinc -nogpulib -mcode-object-version=5 ${architectures}
    -mllvm -pragma-unroll-threshold=1000000 -mllvm -unroll-max-upperbound=64 -Wno-pass-failed
    -mllvm -instcombine-max-copied-from-constant-users=100000
    -mllvm -amdgpu-function-calls=false -mllvm -amdgpu-early-inline-all=true
    -DONEBIT_BUILD=radeon -I${PROJECT_SOURCE_DIR}/src -include backends/gpu/cuda_hip/vendor/hip_language.cuh)
  if(ONEBIT_WERROR)
    list(APPEND flags -Werror)
  endif()
  set(objects "")
  foreach(source IN LISTS ARGN)
    get_filename_component(name ${source} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.hip.o)
    set(own_flags "")
    if(name MATCHES "attention|delta")  # their largest sizes need nearly every register
      set(own_flags -DONEBIT_SPARE_REGISTERS)
    endif()
    add_custom_command(OUTPUT ${object}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${ONEBIT_HIP_COMPILER} ${flags} ${own_flags} -MD -MF ${object}.d
        -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      DEPENDS ${source} DEPFILE ${object}.d WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
      COMMENT "Building HIP object ${name}.hip.o" VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
