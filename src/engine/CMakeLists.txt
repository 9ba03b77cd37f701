onebit_library(engine SOURCES device.cpp engine.cpp model.cpp plan.cpp
  USES onebit_cache onebit_models onebit_text PRIVATE onebit_cpu onebit_gpu)
onebit_test(engine USES onebit_engine onebit_cpu)
onebit_test_tool(dump_logits USES onebit_engine)
