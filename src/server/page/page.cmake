# Inlines the libraries and this folder's scripts and styles into index.html, and compiles that into onebit_server.

include(${PROJECT_SOURCE_DIR}/cmake/page_libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/sources.cmake)

block()
  # The scripts share one scope. Only app.js, the last, uses the others as it loads.
  page_join(PAGE_SCRIPT "${page_library_script}" ${transcript_scripts}
    chats.js store.js state.js api.js documents.js attachments.js models.js pull.js settings.js sidebar.js
    editor.js conversation.js app.js)
  page_join(PAGE_STYLE "${page_library_style}" ${transcript_styles} app.css)
  page_join(html "" index.html)
  string(CONFIGURE "${html}" html @ONLY)
  file(CONFIGURE OUTPUT page_text.cpp @ONLY CONTENT [[
#include "server/page/page.h"
std::string_view onebit::server::chat_page() { return R"page(@html@)page"; }
]])
  target_sources(onebit_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_text.cpp)
  # KaTeX's patterns hold Unicode's bidirectional control characters.
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_text.cpp PROPERTIES
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-bidi-chars>)
endblock()
