onebit_library(graph SOURCES builder.cpp program.cpp scratch.cpp USES onebit_formats)
onebit_test(graph USES onebit_graph)
