# As from_source.cmake, for what the program needs on Windows.

onebit_borrow(CLI11::CLI11 CLI)
onebit_borrow(Boost::headers boost)

if(ONEBIT_DOWNLOADS)
  block()
    # HTTP alone, with the system's TLS and certificates.
    foreach(wanted HTTP_ONLY CURL_USE_SCHANNEL ENABLE_UNICODE CURL_DISABLE_NTLM CURL_DISABLE_ALTSVC CURL_DISABLE_DOH)
      set(${wanted} ON)
    endforeach()
    foreach(unwanted BUILD_CURL_EXE BUILD_TESTING ENABLE_MANUAL PICKY_COMPILER CURL_ENABLE_EXPORT_TARGET CURL_USE_LIBPSL
                     CURL_USE_LIBSSH2 USE_LIBIDN2)
      set(${unwanted} OFF)
    endforeach()
    set(CURL_ZLIB OFF CACHE STRING "")
    onebit_add_source(curl)
  endblock()
endif()

if(ONEBIT_RAG)
  block()
    set(CMARK_SHARED OFF CACHE BOOL "")
    set(CMARK_TESTS OFF CACHE BOOL "")
    set(CMAKE_WARN_DEPRECATED OFF)
    onebit_add_source(cmark-gfm)
  endblock()
  add_library(PkgConfig::CMARK INTERFACE IMPORTED)
  target_link_libraries(PkgConfig::CMARK INTERFACE libcmark-gfm-extensions_static libcmark-gfm_static)
  target_compile_definitions(PkgConfig::CMARK INTERFACE CMARK_GFM_STATIC_DEFINE CMARK_GFM_EXTENSIONS_STATIC_DEFINE)
  foreach(top ${ONEBIT_SOURCES} ${PROJECT_BINARY_DIR}/libraries)
    target_include_directories(PkgConfig::CMARK INTERFACE ${top}/cmark-gfm/src ${top}/cmark-gfm/extensions)
  endforeach()

  # SQLite joins its sources into one file with the host's compiler and Tcl.
  set(from ${ONEBIT_SOURCES}/sqlite3)
  set(to ${PROJECT_BINARY_DIR}/libraries/sqlite3)
  if(NOT EXISTS ${from}/main.mk)
    message(FATAL_ERROR "${from} is missing; scripts/sources.sh sqlite3 unpacks it")
  endif()
  find_program(ONEBIT_TCL tclsh REQUIRED)
  file(MAKE_DIRECTORY ${to})
  add_custom_command(OUTPUT ${to}/sqlite3.c ${to}/sqlite3.h
    COMMAND make -s -f ${from}/main.mk TOP=${from} BCC=cc TCC=cc sqlite3.c
    WORKING_DIRECTORY ${to} DEPENDS ${from}/manifest COMMENT "Joining SQLite's sources" VERBATIM)
  add_library(sqlite3 STATIC EXCLUDE_FROM_ALL ${to}/sqlite3.c)
  set_target_properties(sqlite3 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(sqlite3 PRIVATE SQLITE_ENABLE_FTS5 SQLITE_OMIT_LOAD_EXTENSION)
  target_compile_options(sqlite3 PRIVATE -O1 -w)
  target_include_directories(sqlite3 SYSTEM INTERFACE ${to})
  add_library(PkgConfig::SQLITE ALIAS sqlite3)
endif()
