if(NOT ONEBIT_RAG)
  return()
endif()
onebit_library(rag
  SOURCES chunker.cpp document.cpp encoder.cpp extract.cpp parsers.cpp pdf.cpp plain_text.cpp
    search.cpp index/database.cpp index/folders.cpp index/gitignore.cpp index/indexer.cpp
    index/scanner.cpp index/schema.cpp index/store.cpp index/vectors.cpp
  USES onebit_engine
  PRIVATE onebit_hub PkgConfig::SQLITE PkgConfig::UCHARDET)
target_include_directories(onebit_rag SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
if(ONEBIT_HTML)
  target_sources(onebit_rag PRIVATE html.cpp)
  target_link_libraries(onebit_rag PRIVATE PkgConfig::GUMBO)
else()
  target_sources(onebit_rag PRIVATE absent/html.cpp)
endif()
