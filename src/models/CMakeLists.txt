file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(models SOURCES ${sources} USES onebit_graph onebit_image PRIVATE onebit_tokenizer)
onebit_fuzzer(q4nx USES onebit_models)
onebit_test_tool(same_bits USES onebit_engine)
