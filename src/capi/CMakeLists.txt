onebit_library(capi
  SOURCES arguments.cpp model.cpp onebit.cpp
  PRIVATE onebit_runtime)
target_include_directories(onebit_capi PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(onebit_capi PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}" ONEBIT_BUILDING_DLL)
if(EMSCRIPTEN OR ONEBIT_FUZZ)
  return()
endif()

# The C API takes no images. The absent decoder keeps out the real ones, whose static libraries cannot go into a shared one.
add_library(onebit_shared SHARED $<TARGET_OBJECTS:onebit_capi> ../image/absent/decode.cpp)
target_compile_features(onebit_shared PRIVATE cxx_std_20)
add_library(onebit::onebit ALIAS onebit_shared)
target_link_libraries(onebit_shared PRIVATE onebit_runtime)
target_include_directories(onebit_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# The C API only grows, so the number in the library's name never changes.
set_target_properties(onebit_shared PROPERTIES OUTPUT_NAME onebit EXPORT_NAME onebit SOVERSION 0 LINKER_LANGUAGE CXX)
if(APPLE)
  target_link_options(onebit_shared PRIVATE "LINKER:-exported_symbol,_onebit_*" LINKER:-dead_strip)
elseif(NOT WIN32)
  target_link_options(onebit_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections)
  set_property(TARGET onebit_shared PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
include(${PROJECT_SOURCE_DIR}/cmake/install_library.cmake)
