file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp flags/*.cpp)
if(NOT ONEBIT_RAG)
  list(TRANSFORM sources REPLACE "/commands/rag.cpp$" /absent/rag.cpp)
endif()
add_executable(onebit ${sources})
onebit_configure(onebit)
target_compile_definitions(onebit PRIVATE ONEBIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(onebit PRIVATE onebit_chat onebit_cpu onebit_engine onebit_eval onebit_gate onebit_gpu onebit_hub
  onebit_npu onebit_server CLI11::CLI11 nlohmann_json::nlohmann_json)
if(ONEBIT_LINE_EDITING)
  target_link_libraries(onebit PRIVATE PkgConfig::EDIT)
  set_source_files_properties(line_editor.cpp PROPERTIES COMPILE_DEFINITIONS ONEBIT_LINE_EDITING)
endif()
if(WIN32)
  enable_language(RC)
  target_sources(onebit PRIVATE ../os/windows/program.rc)
else()  # under this name it is `onebit serve`
  add_custom_command(TARGET onebit POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink onebit $<TARGET_FILE_DIR:onebit>/onebit-server)
endif()
# Nothing in this folder is hot, and its libraries' templates take three times as long to optimise as to compile.
target_compile_options(onebit PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
