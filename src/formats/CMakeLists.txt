onebit_library(formats SOURCES metadata.cpp sniff.cpp gguf_header.cpp gguf.cpp USES onebit_quant)
onebit_test(formats USES onebit_formats)
