onebit_library(models SOURCES bitnet.cpp dense.cpp llama.cpp qwen.cpp reader.cpp registry.cpp rope.cpp USES onebit_graph)
