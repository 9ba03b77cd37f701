file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(convert
  SOURCES ${sources}
  USES onebit_models
  PRIVATE onebit_tokenizer Threads::Threads)
onebit_test(convert USES onebit_convert)
