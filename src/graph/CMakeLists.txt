onebit_library(graph SOURCES builder.cpp program.cpp scratch.cpp USES onebit_formats)
