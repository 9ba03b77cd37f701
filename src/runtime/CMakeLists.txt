onebit_library(runtime
  SOURCES generation.cpp runtime.cpp vision.cpp
  USES onebit_chat onebit_engine
  PRIVATE onebit_gate)
target_compile_definitions(onebit_runtime PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}")
