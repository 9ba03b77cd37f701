onebit_library(cache SOURCES checkpoints.cpp page_pool.cpp scheduler.cpp USES onebit_graph)
onebit_test(cache USES onebit_cache)
