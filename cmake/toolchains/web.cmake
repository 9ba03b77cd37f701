# WebAssembly, with the emscripten that EMSCRIPTEN_ROOT names: by default the one of `scripts/setup.sh web`, or else the
# one on the PATH.

if(NOT EMSCRIPTEN_ROOT)
  set(cache "$ENV{XDG_CACHE_HOME}")
  if(NOT cache)
    set(cache "$ENV{HOME}/.cache")
  endif()
  file(GLOB installed "${cache}/onebit-dev/emscripten/lib/emscripten-*")
  find_path(EMSCRIPTEN_ROOT emcc.py HINTS ${installed} ENV PATH NO_CMAKE_FIND_ROOT_PATH)
  if(NOT EMSCRIPTEN_ROOT)
    message(FATAL_ERROR "emscripten is missing; `scripts/setup.sh web` installs it, or set EMSCRIPTEN_ROOT")
  endif()
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES EMSCRIPTEN_ROOT)

set(EMSCRIPTEN_SYSTEM_PROCESSOR wasm32)
include(${EMSCRIPTEN_ROOT}/cmake/Modules/Platform/Emscripten.cmake)

# One build serves all pages: without cross-origin isolation its shared memory simply has one thread. Each other
# combination of these flags would have emscripten compile its C and C++ libraries again.
set(CMAKE_C_FLAGS_INIT "-pthread -fwasm-exceptions -msimd128")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
