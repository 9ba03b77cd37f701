file(GLOB sources CONFIGURE_DEPENDS *.cpp)
onebit_library(server
  SOURCES ${sources}
  USES onebit_chat onebit_engine PRIVATE Boost::headers OpenSSL::Crypto Threads::Threads)
include(page/page.cmake)
target_compile_definitions(onebit_server PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}")
# These run once a request, and nlohmann's templates take three times as long to optimise as to compile.
set_source_files_properties(replies.cpp requests.cpp routes.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(http.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O1)
onebit_test(server USES onebit_server)
onebit_test_tool(scripted_server USES onebit_server)
