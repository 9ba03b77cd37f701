file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(sampling SOURCES ${sources} USES onebit_tokenizer)
onebit_test(sampling USES onebit_sampling)
