file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(formats
  SOURCES ${sources}
  USES onebit_quant
  PRIVATE nlohmann_json::nlohmann_json)
onebit_test(formats USES onebit_formats)
onebit_fuzzer(gguf USES onebit_formats)
onebit_fuzzer(safetensors USES onebit_formats)
onebit_fuzzer(onebp USES onebit_formats)
