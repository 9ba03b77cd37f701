file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(server
  SOURCES ${sources}
  USES onebit_chat onebit_engine onebit_rag PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto Threads::Threads)
include(page/page.cmake)
target_compile_definitions(onebit_server PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS router_examples.txt)
file(READ router_examples.txt examples)
file(CONFIGURE OUTPUT router_examples.inc CONTENT "R\"examples(@examples@)examples\"\n" @ONLY)
target_include_directories(onebit_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Most of it runs once a request, and takes three times as long to optimise as to compile.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(classifier.cpp http.cpp json.cpp runner.cpp PROPERTIES COMPILE_OPTIONS -O1)
onebit_test(server USES onebit_server)
onebit_test_tool(scripted_server USES onebit_server)
