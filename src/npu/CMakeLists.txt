file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT ONEBIT_NPU)
  list(FILTER sources EXCLUDE REGEX "/(diagnosis|protocol|spelling|supervisor).cpp$")
  list(APPEND sources absent/route.cpp)
endif()
onebit_library(npu
  SOURCES ${sources}
  USES onebit_hub onebit_runtime
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
