file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(cpu SOURCES ${sources} USES onebit_graph PRIVATE onebit_streaming)
set_source_files_properties(reference.cpp recurrent_tasks.cpp rows.cpp PROPERTIES COMPILE_OPTIONS -O3)

# add_instruction_set(NAME [APART] [FLAGS flags...] [BASE name SOURCES files...]) builds simd/ in a namespace of its own,
# or only the files that it improves on its base: see simd/parts.h. With APART, a program must link onebit_NAME itself.
function(add_instruction_set name)
  cmake_parse_arguments(ARG APART BASE "FLAGS;SOURCES" ${ARGN})
  if(NOT ARG_BASE)
    set(ARG_BASE ${name})
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS simd/*.cpp)
  endif()
  add_library(onebit_${name} OBJECT ${ARG_SOURCES})
  onebit_configure(onebit_${name})
  target_compile_definitions(onebit_${name} PRIVATE
    ONEBIT_ISA=for_${name} ONEBIT_BASE=for_${ARG_BASE} ONEBIT_ISA_NAME="${name}")
  target_compile_options(onebit_${name} PRIVATE -O2 ${ARG_FLAGS})
  if(NOT ARG_APART)
    target_sources(onebit_cpu PRIVATE $<TARGET_OBJECTS:onebit_${name}>)
  endif()
endfunction()

if(EMSCRIPTEN)
  # After loop strength reduction, a constant offset is no longer part of its load but an instruction of its own.
  set(wasm -msimd128 "SHELL:-mllvm -disable-lsr")
  add_instruction_set(wasm FLAGS ${wasm})
  add_instruction_set(wasmrelaxed APART FLAGS ${wasm} -mrelaxed-simd)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(sse2 FLAGS -mno-sse3)
  add_instruction_set(ssse3 FLAGS -mssse3 -mno-sse4.1)
  add_instruction_set(avx2 FLAGS ${avx2} -mno-avx512f -mno-avxvnni)
  add_instruction_set(avxvnni FLAGS ${avx2} -mno-avx512f -mavxvnni BASE avx2 SOURCES simd/dot_matmul.cpp)
  add_instruction_set(avx512 FLAGS ${avx2} -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi
    BASE avx2 SOURCES simd/dot_matmul.cpp simd/float_matmul.cpp avx512/lut_matmul.cpp)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
  add_instruction_set(neondot FLAGS -march=armv8.2-a+dotprod -DONEBIT_NEON_DOT BASE neon SOURCES simd/dot_matmul.cpp)
endif()
