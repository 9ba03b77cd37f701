# The files that show a conversation, which the chat page shares with the browser demo in web/.

set(transcript_scripts dom.js typeset.js markdown_lexer.js markdown.js transcript.js)
set(transcript_styles style.css markdown.css)

# Sets `result` to `text`, followed by the text of each named file of this folder.
function(page_join result text)
  foreach(name ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name})
    file(READ ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name} part)
    string(APPEND text "${part}")
  endforeach()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()
