onebit_library(graph SOURCES backend.cpp builder.cpp program.cpp scratch.cpp USES onebit_formats)
