file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(cpu SOURCES ${sources} USES onebit_graph PRIVATE onebit_stream)
set_source_files_properties(reference.cpp recurrent_tasks.cpp rows.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(GLOB avx2 CONFIGURE_DEPENDS avx2/*.cpp)
  target_sources(onebit_cpu PRIVATE ${avx2} x86/choice.cpp)
  set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "-O2;-mavx2;-mfma;-mf16c")
  target_compile_definitions(onebit_cpu PRIVATE ONEBIT_AVX2)

  # Builds the sources for one instruction set, in a namespace of its own: see x86/products.h.
  function(add_instruction_set name flags)
    add_library(onebit_${name} OBJECT ${ARGN})
    onebit_configure(onebit_${name})
    target_compile_definitions(onebit_${name} PRIVATE ONEBIT_ISA=for_${name})
    target_compile_options(onebit_${name} PRIVATE -O2 -mavx2 -mfma -mf16c ${flags})
    target_sources(onebit_cpu PRIVATE $<TARGET_OBJECTS:onebit_${name}>)
  endfunction()
  add_instruction_set(avx2 "" x86/dot_product.cpp x86/float_product.cpp)
  add_instruction_set(avxvnni -mavxvnni x86/dot_product.cpp)
  add_instruction_set(avx512 "-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mavx512vbmi"
    x86/dot_product.cpp x86/float_product.cpp avx512/table_product.cpp)
endif()
