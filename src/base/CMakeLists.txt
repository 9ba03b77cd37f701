onebit_library(base SOURCES file.cpp log.cpp memory.cpp overwrite.cpp process.cpp size.cpp USES onebit_os fmt::fmt Threads::Threads)
onebit_test(base USES onebit_base)
