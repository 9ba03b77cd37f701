# The JavaScript libraries of the chat page and the browser demo, read from the system's packages. Sets
# `page_library_script` and `page_library_style` to their text. The style holds KaTeX's fonts as data URLs.

block(PROPAGATE page_library_script page_library_style)
  set(page_library_script "")

  # These are not compiled, so a cross build takes the host's too.
  macro(page_library variable file folder package)
    find_file(${variable} ${file} PATHS ${folder} NO_CMAKE_FIND_ROOT_PATH DOC "${file}, for the chat page")
    if(NOT ${variable})
      message(FATAL_ERROR "${file} is missing; install ${package}, or set ${variable} as docs/reference/page.md says")
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${${variable}})
    file(READ ${${variable}} text)
    string(APPEND page_library_script "${text}\n;\n")  # a minified file may end in a comment, or with no semicolon
  endmacro()

  page_library(ONEBIT_MARKED marked.min.js /usr/share/javascript/marked libjs-marked)
  page_library(ONEBIT_KATEX katex.min.js /usr/share/javascript/katex libjs-katex)
  page_library(ONEBIT_HIGHLIGHT highlight.min.js /usr/share/javascript/highlight.js libjs-highlight.js)
  page_library(ONEBIT_DOMPURIFY purify.min.js /usr/share/nodejs/dompurify/dist node-dompurify)
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" page_library_script "${page_library_script}")
  # In an inline script, these tags would change where the element ends, even from inside a string.
  string(REGEX REPLACE "<(/?script)" "\\\\x3C\\1" page_library_script "${page_library_script}")

  cmake_path(GET ONEBIT_KATEX PARENT_PATH katex)
  file(READ ${katex}/katex.min.css page_library_style)
  string(REGEX REPLACE ",url\\([^)]*\\.(woff|ttf)\\) format\\([^)]*\\)" "" page_library_style "${page_library_style}")
  string(REGEX MATCHALL "fonts/[A-Za-z0-9_-]+\\.woff2" fonts "${page_library_style}")
  foreach(font ${fonts})
    execute_process(COMMAND base64 INPUT_FILE ${katex}/${font} OUTPUT_VARIABLE data COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE "\n" "" data "${data}")
    string(REPLACE ${font} "data:font/woff2;base64,${data}" page_library_style "${page_library_style}")
  endforeach()
  string(APPEND page_library_style "\n")
endblock()
