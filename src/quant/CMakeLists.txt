onebit_library(quant SOURCES types.cpp decode.cpp fit.cpp encode.cpp scales.cpp USES onebit_base)
onebit_test(quant USES onebit_quant)
