onebit_library(cpu SOURCES backend.cpp executor.cpp reference.cpp rows.cpp schedule.cpp thread_pool.cpp weights.cpp
  USES onebit_graph)
set_source_files_properties(reference.cpp rows.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 avx2/attention.cpp avx2/dot_product.cpp avx2/float_product.cpp avx2/kernels.cpp avx2/table_product.cpp)
  target_sources(onebit_cpu PRIVATE ${avx2})
  set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "-O2;-mavx2;-mfma;-mf16c")
  target_compile_definitions(onebit_cpu PRIVATE ONEBIT_AVX2)
endif()
