onebit_library(formats
  SOURCES metadata.cpp sniff.cpp gguf_header.cpp gguf.cpp gguf_writer.cpp safetensors.cpp
  USES onebit_quant
  PRIVATE nlohmann_json::nlohmann_json)
onebit_test(formats USES onebit_formats)
onebit_fuzzer(gguf USES onebit_formats)
onebit_fuzzer(safetensors USES onebit_formats)
