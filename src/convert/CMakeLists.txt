file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(convert
  SOURCES ${sources}
  USES onebit_formats
  PRIVATE onebit_tokenizer nlohmann_json::nlohmann_json Threads::Threads)
onebit_test(convert USES onebit_convert)
