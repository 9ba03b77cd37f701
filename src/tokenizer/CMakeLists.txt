file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(tokenizer
  SOURCES ${sources}
  USES onebit_formats
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::UTF8PROC)
onebit_test(tokenizer USES onebit_tokenizer)
onebit_test_tool(tokenizer_driver USES onebit_sampling nlohmann_json::nlohmann_json)
