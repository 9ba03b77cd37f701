set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS names/catalogue.txt)
file(READ names/catalogue.txt CATALOGUE_TEXT)
configure_file(names/catalogue_text.cpp.in catalogue_text.cpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
onebit_library(hub
  SOURCES ${sources} ${CMAKE_CURRENT_BINARY_DIR}/catalogue_text.cpp
  USES onebit_net onebit_os_program onebit_quant
  PRIVATE onebit_convert onebit_models nlohmann_json::nlohmann_json)
onebit_test(hub USES onebit_hub)
