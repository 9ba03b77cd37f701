set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS catalogue.txt)
file(READ catalogue.txt CATALOGUE_TEXT)
configure_file(catalogue_text.cpp.in catalogue_text.cpp @ONLY)

onebit_library(hub
  SOURCES catalogue.cpp census.cpp choose.cpp conversions.cpp digest.cpp disk.cpp download.cpp http.cpp model_name.cpp remote.cpp
          repo_cache.cpp resolve.cpp settings.cpp store.cpp ${CMAKE_CURRENT_BINARY_DIR}/catalogue_text.cpp
  USES onebit_os_program onebit_quant
  PRIVATE onebit_convert onebit_models nlohmann_json::nlohmann_json)
if(ONEBIT_DOWNLOADS)
  target_sources(onebit_hub PRIVATE send.cpp)
  target_link_libraries(onebit_hub PRIVATE CURL::libcurl)
else()
  target_sources(onebit_hub PRIVATE absent/send.cpp)
endif()
onebit_test(hub USES onebit_hub)
