include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

# Planning needs no device, so it is built and tested everywhere.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
file(GLOB kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kernels/*.cu)
list(REMOVE_ITEM sources absent.cpp backend.cpp runtime.cpp)
onebit_library(gpu SOURCES ${sources} USES onebit_graph)
onebit_test(gpu USES onebit_gpu onebit_cpu)

if(NOT ONEBIT_HAS_CUDA)
  target_sources(onebit_gpu PRIVATE absent.cpp)
  return()
endif()

# The kernels are built twice, in two namespaces: see kernels.h.
foreach(build native portable)
  set(target onebit_kernels_${build})
  add_library(${target} OBJECT ${kernels})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE ONEBIT_BUILD=${build})
  target_compile_options(${target} PRIVATE -std=c++20 $<$<BOOL:${ONEBIT_WERROR}>:--Werror=all-warnings>)
  target_sources(onebit_gpu PRIVATE $<TARGET_OBJECTS:${target}>)
endforeach()
set_target_properties(onebit_kernels_portable PROPERTIES CUDA_ARCHITECTURES 75-virtual)

target_sources(onebit_gpu PRIVATE backend.cpp runtime.cpp)
target_link_libraries(onebit_gpu PRIVATE CUDA::cudart_static)
