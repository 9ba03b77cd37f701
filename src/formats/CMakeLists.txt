file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(formats
  SOURCES ${sources}
  USES onebit_quant nlohmann_json::nlohmann_json)  # json.h includes json_fwd.hpp
onebit_test(formats USES onebit_formats)
onebit_fuzzer(gguf USES onebit_formats)
onebit_fuzzer(safetensors USES onebit_formats)
onebit_fuzzer(onebp USES onebit_formats)
