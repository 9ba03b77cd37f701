# Sets `marked_script` to the text of marked, the Markdown parser of the chat page and of the browser demo.

# It is JavaScript, so a cross build takes the host's too.
find_file(ONEBIT_MARKED marked.min.js PATHS /usr/share/javascript/marked NO_CMAKE_FIND_ROOT_PATH
  DOC "marked.min.js of marked 4, for the chat page")
if(NOT ONEBIT_MARKED)
  message(FATAL_ERROR "marked.min.js is missing; install libjs-marked, or set ONEBIT_MARKED to the file from marked 4")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ONEBIT_MARKED})
file(READ ${ONEBIT_MARKED} marked_script)
string(APPEND marked_script ";\n")  # a minified file may not end its last statement
