onebit_library(formats SOURCES metadata.cpp USES onebit_quant)
onebit_test(formats USES onebit_formats)
