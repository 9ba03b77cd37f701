# emscripten has enough of POSIX for files. A browser has no other processes and no drivers.
list(REMOVE_ITEM sources posix/mapping.cpp posix/memory.cpp linux/host.cpp linux/limits.cpp linux/topology.cpp)
list(APPEND sources browser.cpp)
