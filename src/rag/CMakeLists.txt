if(NOT ONEBIT_RAG)
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp index/*.cpp readers/*.cpp)
set(need_libraries "/(word_breaks|archive|docx|epub|html|mail|opendocument|pptx|xlsx).cpp$")
if(NOT ONEBIT_DOCUMENTS)
  list(FILTER sources EXCLUDE REGEX ${need_libraries})
  list(APPEND sources absent/documents.cpp)
endif()
onebit_library(rag
  SOURCES ${sources}
  USES onebit_engine
  PRIVATE onebit_eval onebit_hub PkgConfig::CMARK PkgConfig::SQLITE PkgConfig::UTF8PROC)
target_include_directories(onebit_rag SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
if(ONEBIT_DOCUMENTS)
  target_link_libraries(onebit_rag PRIVATE PkgConfig::DOCUMENTS)
endif()
