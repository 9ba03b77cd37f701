onebit_library(models SOURCES bitnet.cpp dense.cpp llama.cpp qwen.cpp reader.cpp registry.cpp rope.cpp USES onebit_graph)
onebit_test(models USES onebit_models)
