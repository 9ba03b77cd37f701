# Inlines marked and this folder's scripts and styles into index.html, and compiles that into onebit_server.

# The Markdown parser is JavaScript, so a cross build takes the host's too.
find_file(ONEBIT_MARKED marked.min.js PATHS /usr/share/javascript/marked NO_CMAKE_FIND_ROOT_PATH
  DOC "marked.min.js of marked 4, for the chat page")
if(NOT ONEBIT_MARKED)
  message(FATAL_ERROR "marked.min.js is missing; install libjs-marked, or set ONEBIT_MARKED to the file from marked 4")
endif()

block()
  set(scripts dom.js markdown.js store.js api.js documents.js transcript.js app.js)  # each may use those before it
  foreach(name index.html style.css ${scripts})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${name})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONEBIT_MARKED})
  file(READ ${ONEBIT_MARKED} PAGE_SCRIPT)
  string(APPEND PAGE_SCRIPT ";\n")  # a minified file may not end its last statement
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
