file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/absent/[a-z_]+.cpp$")
if(NOT ONEBIT_RAG)
  list(TRANSFORM sources REPLACE "/api/rag_routes.cpp$" /absent/rag_routes.cpp)
endif()
onebit_library(server
  SOURCES ${sources}
  USES onebit_chat onebit_engine onebit_hub $<$<BOOL:${ONEBIT_RAG}>:onebit_rag>
  PRIVATE onebit_runtime onebit_os_program Boost::headers onebit_net Threads::Threads)
include(page/page.cmake)
target_compile_definitions(onebit_server PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS routing/router_examples.txt)
file(READ routing/router_examples.txt examples)
file(CONFIGURE OUTPUT router_examples.inc CONTENT "R\"examples(@examples@)examples\"\n" @ONLY)
target_include_directories(onebit_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
onebit_optimise_lightly(onebit_server)
onebit_test(server USES onebit_server)
onebit_test_tool(scripted_server USES onebit_server)
# It compiles the request parsers alone, since the whole server would be slow to build with sanitizers.
onebit_fuzzer(request USES onebit_chat)
if(ONEBIT_FUZZ)
  file(GLOB parsers CONFIGURE_DEPENDS api/conversation/*_request.cpp)
  target_sources(request_fuzz PRIVATE ${parsers} api/conversation/fields.cpp api/conversation/history.cpp
    api/conversation/images.cpp http/json.cpp)
endif()
