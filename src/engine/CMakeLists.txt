find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # used as a header alone

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(engine SOURCES ${sources} USES onebit_cache onebit_models onebit_sampling PRIVATE onebit_cpu onebit_gpu)
target_include_directories(onebit_engine SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
onebit_test(engine USES onebit_engine onebit_cpu onebit_gate)
onebit_test_tool(dump_logits USES onebit_engine)
