# The libraries for Windows and the browser, under the names of their usual targets. ONEBIT_SOURCES has a folder for
# each that must be compiled, as scripts/sources.sh leaves them. Those that are headers alone are the host's.

enable_language(C)
set(ONEBIT_HOST_HEADERS /usr/include CACHE PATH "Where the host keeps nlohmann, CLI, boost and xxhash.h")
set(ONEBIT_BORROWED ${PROJECT_BINARY_DIR}/borrowed)

# onebit_borrow(TARGET entries...) offers these files or folders of the host's, but not its C library's beside them.
function(onebit_borrow target)
  file(MAKE_DIRECTORY ${ONEBIT_BORROWED})
  foreach(entry IN LISTS ARGN)
    if(NOT EXISTS ${ONEBIT_HOST_HEADERS}/${entry})
      message(FATAL_ERROR "${ONEBIT_HOST_HEADERS}/${entry} is missing; see ONEBIT_HOST_HEADERS")
    endif()
    file(CREATE_LINK ${ONEBIT_HOST_HEADERS}/${entry} ${ONEBIT_BORROWED}/${entry} SYMBOLIC)
  endforeach()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${ONEBIT_BORROWED})
endfunction()

# onebit_add_source(NAME) runs that library's own CMakeLists.txt.
function(onebit_add_source name)
  if(NOT EXISTS ${ONEBIT_SOURCES}/${name}/CMakeLists.txt)
    message(FATAL_ERROR "${ONEBIT_SOURCES}/${name} is missing; scripts/sources.sh ${name} unpacks it")
  endif()
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # so that variables set here override its options
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  set(BUILD_SHARED_LIBS OFF)
  add_subdirectory(${ONEBIT_SOURCES}/${name} ${PROJECT_BINARY_DIR}/libraries/${name} EXCLUDE_FROM_ALL SYSTEM)
endfunction()

onebit_borrow(nlohmann_json::nlohmann_json nlohmann xxhash.h)
set(XXHASH_INCLUDE_DIR ${ONEBIT_BORROWED})
onebit_add_source(fmtlib)

block()
  set(PCRE2_BUILD_PCRE2GREP OFF CACHE BOOL "")
  set(PCRE2_BUILD_TESTS OFF CACHE BOOL "")
  set(PCRE2_SHOW_REPORT OFF CACHE BOOL "")
  if(NOT EMSCRIPTEN)
    set(PCRE2_SUPPORT_JIT ON CACHE BOOL "")
  endif()
  foreach(unused BZip2 ZLIB Readline Editline)
    set(CMAKE_DISABLE_FIND_PACKAGE_${unused} ON)
  endforeach()
  onebit_add_source(pcre2)
endblock()
add_library(PkgConfig::PCRE2 INTERFACE IMPORTED)
target_link_libraries(PkgConfig::PCRE2 INTERFACE pcre2-8-static)
target_include_directories(PkgConfig::PCRE2 INTERFACE ${PROJECT_BINARY_DIR}/libraries/pcre2)
target_compile_definitions(PkgConfig::PCRE2 INTERFACE PCRE2_STATIC)

onebit_add_source(utf8proc)
add_library(PkgConfig::UTF8PROC ALIAS utf8proc)

if(ONEBIT_TESTS)
  set(BUILD_GMOCK OFF CACHE BOOL "")
  set(INSTALL_GTEST OFF CACHE BOOL "")
  onebit_add_source(googletest)
endif()
