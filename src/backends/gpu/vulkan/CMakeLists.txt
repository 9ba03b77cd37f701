# Adds the Vulkan back end to onebit_gpu. It needs glslc and Vulkan's headers, and links to nothing.

set(ONEBIT_VULKAN AUTO CACHE STRING "Build the Vulkan back end: ON, OFF, or AUTO for wherever glslc is found")

# `scripts/setup.sh vulkan` links a newer compiler and headers than Debian 12's here.
set(newer ${PROJECT_SOURCE_DIR}/build/vulkan)
if(ONEBIT_VULKAN AND NOT EMSCRIPTEN AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  find_program(glslc glslc HINTS ${newer}/bin $ENV{VULKAN_SDK}/bin NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
  find_path(headers vulkan/vulkan_core.h HINTS ${newer}/include $ENV{VULKAN_SDK}/include PATHS /usr/include
    NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
endif()
if(NOT glslc OR NOT headers)
  if(ONEBIT_VULKAN AND NOT ONEBIT_VULKAN STREQUAL AUTO)
    message(FATAL_ERROR "ONEBIT_VULKAN is ${ONEBIT_VULKAN}, but glslc or Vulkan's headers were not found")
  elseif(ONEBIT_VULKAN AND NOT EMSCRIPTEN)
    message(STATUS "Building without Vulkan: glslc or Vulkan's headers were not found")
  endif()
  target_sources(onebit_gpu PRIVATE absent/backend.cpp)
  return()
endif()

# Only Vulkan's own folders are made visible, since a cross build must not see the host's other headers.
set(generated ${CMAKE_CURRENT_BINARY_DIR})
file(MAKE_DIRECTORY ${generated}/include)
foreach(folder vulkan vk_video)
  file(CREATE_LINK ${headers}/${folder} ${generated}/include/${folder} SYMBOLIC)
endforeach()

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
file(GLOB shader_parts CONFIGURE_DEPENDS shaders/*.glsl shaders/*.h)
execute_process(COMMAND ${glslc} --target-env=vulkan1.3 ${CMAKE_CURRENT_SOURCE_DIR}/shaders/flash_attention.comp
  -o ${generated}/trial.spv RESULT_VARIABLE lacks_matrices OUTPUT_QUIET ERROR_QUIET)
file(STRINGS ${headers}/vulkan/vulkan_core.h declares_matrices REGEX "define VK_KHR_cooperative_matrix 1")
if(lacks_matrices OR NOT declares_matrices)
  if(ONEBIT_VULKAN STREQUAL ON)
    message(FATAL_ERROR "ONEBIT_VULKAN is ON, but ${glslc} or its headers are too old for cooperative matrices")
  endif()
  message(STATUS "Building Vulkan without cooperative matrices, which make prefill faster: ${glslc} is too old")
  list(FILTER shaders EXCLUDE REGEX "/(gemm|flash_attention).comp$")
else()
  set(definitions ONEBIT_HAS_MATRICES)
endif()

# The SPIR-V is not optimised: that would only inline every type's decoder, which the driver then removes.
foreach(shader IN LISTS shaders)
  get_filename_component(name ${shader} NAME_WE)
  add_custom_command(OUTPUT ${generated}/${name}.inc
    COMMAND ${glslc} --target-env=vulkan1.3 -O0 -mfmt=num ${shader} -o ${generated}/${name}.inc
    DEPENDS ${shader} ${shader_parts} ${glslc} COMMENT "Compiling the shader ${name}" VERBATIM)
  list(APPEND compiled ${generated}/${name}.inc)
  string(APPEND cases "  static const uint32_t ${name}_code[] = {\n#include \"${name}.inc\"\n  };\n"
    "  if (shader == \"${name}\") return ${name}_code;\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/spirv.cpp CONTENT "#include <cstdint>\n#include <span>\n#include <string_view>
namespace onebit::gpu::vulkan {\nstd::span<const uint32_t> spirv_of(std::string_view shader) {\n${cases}  return {};\n}\n}\n")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(onebit_vulkan OBJECT ${sources} ${generated}/spirv.cpp ${compiled})
onebit_configure(onebit_vulkan)
onebit_precompile(onebit_vulkan)
target_compile_definitions(onebit_vulkan PRIVATE ${definitions})
target_include_directories(onebit_vulkan SYSTEM PRIVATE ${generated}/include)
target_link_libraries(onebit_vulkan PRIVATE onebit_graph)
target_sources(onebit_gpu PRIVATE $<TARGET_OBJECTS:onebit_vulkan>)

onebit_test_tool(compile_shaders USES onebit_gpu onebit_models)
if(TARGET compile_shaders)
  target_include_directories(compile_shaders SYSTEM PRIVATE ${generated}/include ${PROJECT_SOURCE_DIR}/tests/unit)
endif()
