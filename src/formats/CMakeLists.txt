file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(formats
  SOURCES ${sources}
  USES onebit_quant
  PRIVATE nlohmann_json::nlohmann_json)
onebit_test(formats USES onebit_formats)
onebit_fuzzer(gguf USES onebit_formats)
onebit_fuzzer(safetensors USES onebit_formats)
onebit_fuzzer(onebp USES onebit_formats)
onebit_fuzzer(q4nx USES onebit_formats)
# It runs once a load, and takes three times as long to optimise as to compile.
set_source_files_properties(q4nx/config.cpp q4nx/layout.cpp PROPERTIES COMPILE_OPTIONS -O0)
