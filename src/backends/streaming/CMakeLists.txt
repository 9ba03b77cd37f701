onebit_library(streaming SOURCES direct_file.cpp expert_cache.cpp USES onebit_graph PRIVATE Threads::Threads)
