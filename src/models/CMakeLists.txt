file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(models SOURCES ${sources} USES onebit_graph)
