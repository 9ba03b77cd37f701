if(NOT ONEBIT_RAG)
  return()
endif()
onebit_library(rag
  SOURCES chunker.cpp database.cpp document.cpp extract.cpp indexer.cpp parsers.cpp pdf.cpp
    plain_text.cpp search.cpp store.cpp
  USES onebit_engine
  PRIVATE onebit_hub PkgConfig::SQLITE PkgConfig::UCHARDET)
if(ONEBIT_HTML)
  target_sources(onebit_rag PRIVATE html.cpp)
  target_link_libraries(onebit_rag PRIVATE PkgConfig::GUMBO)
else()
  target_sources(onebit_rag PRIVATE absent/html.cpp)
endif()
