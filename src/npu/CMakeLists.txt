file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT ONEBIT_NPU)
  list(FILTER sources EXCLUDE REGEX "/(diagnosis|protocol|spelling|supervisor).cpp$")
  list(APPEND sources absent/route.cpp)
endif()
onebit_library(npu
  SOURCES ${sources}
  USES onebit_engine onebit_hub
  PRIVATE  nlohmann_json::nlohmann_json Threads::Threads)
# Only the packing of tiles is hot, and the rest takes three times as long to optimise as to compile.
list(FILTER sources EXCLUDE REGEX "/packer.cpp$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
