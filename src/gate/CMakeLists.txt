onebit_library(gate SOURCES block_checks.cpp first_use.cpp model_checks.cpp op_checks.cpp state_checks.cpp USES onebit_engine PRIVATE onebit_cpu)
onebit_test(backend USES onebit_cpu onebit_gate onebit_gpu)
if(EMSCRIPTEN AND TARGET backend_test)  # for node
  target_link_libraries(backend_test PRIVATE onebit_wasmrelaxed)
  target_link_options(backend_test PRIVATE -O1 -Wno-version-check -sENVIRONMENT=node,worker -sEXIT_RUNTIME
    -sINITIAL_MEMORY=1GB -sSTACK_SIZE=8MB -sDEFAULT_PTHREAD_STACK_SIZE=1MB -sPROXY_TO_PTHREAD)
endif()
if(TARGET onebit_vulkan)
  onebit_test(vulkan USES onebit_cpu onebit_gate onebit_gpu)
  if(TARGET vulkan_test)  # tests/e2e/test_vulkan.py runs it, on lavapipe
    set_tests_properties(vulkan PROPERTIES DISABLED ON)
  endif()
endif()
