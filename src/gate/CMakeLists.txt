onebit_library(gate SOURCES block_checks.cpp first_use.cpp model_checks.cpp op_checks.cpp state_checks.cpp USES onebit_engine PRIVATE onebit_cpu)
onebit_test(backend USES onebit_cpu onebit_gate onebit_gpu)
