# Inlines marked and this folder's scripts and styles into index.html, and compiles that into onebit_server.

include(${PROJECT_SOURCE_DIR}/cmake/marked.cmake)

block()
  set(scripts dom.js markdown.js store.js api.js documents.js transcript.js app.js)  # each may use those before it
  foreach(name index.html style.css ${scripts})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${name})
  endforeach()
  set(PAGE_SCRIPT "${marked_script}")
  foreach(name ${scripts})
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
    string(APPEND PAGE_SCRIPT "${text}")
  endforeach()
  file(READ ${CMAKE_CURRENT_LIST_DIR}/style.css PAGE_STYLE)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/index.html html)
  string(CONFIGURE "${html}" html @ONLY)
  file(CONFIGURE OUTPUT page_text.cpp @ONLY CONTENT [[
#include "server/page/page.h"
std::string_view onebit::server::chat_page() { return R"page(@html@)page"; }
]])
  target_sources(onebit_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_text.cpp)
endblock()
