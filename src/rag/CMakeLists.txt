pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(GUMBO REQUIRED IMPORTED_TARGET gumbo)
pkg_check_modules(UCHARDET REQUIRED IMPORTED_TARGET uchardet)
onebit_library(rag
  SOURCES chunker.cpp database.cpp document.cpp html.cpp indexer.cpp pdf.cpp plain_text.cpp search.cpp
          store.cpp
  USES onebit_engine
  PRIVATE onebit_hub PkgConfig::SQLITE PkgConfig::GUMBO PkgConfig::UCHARDET)
