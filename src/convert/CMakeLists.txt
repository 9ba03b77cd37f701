onebit_library(convert
  SOURCES config.cpp source.cpp transformers.cpp plan.cpp convert.cpp
  USES onebit_formats
  PRIVATE onebit_text nlohmann_json::nlohmann_json Threads::Threads)
onebit_test(convert USES onebit_convert)
