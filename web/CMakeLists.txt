# Builds site/, the demo page. Its folder onebit/ is the JavaScript module that other pages can copy.

set(site ${PROJECT_BINARY_DIR}/site)
file(MAKE_DIRECTORY ${site})

add_library(web_bindings OBJECT bindings.cpp)
onebit_configure(web_bindings)
target_link_libraries(web_bindings PUBLIC onebit_capi embind)
target_link_options(web_bindings INTERFACE
  -O1 -Wno-version-check  # -O2 would run wasm-opt, and conda-forge's is too old for its emscripten
  --no-entry -sMODULARIZE -sEXPORT_ES6 -sENVIRONMENT=worker -sEXPORTED_RUNTIME_METHODS=FS -sFORCE_FILESYSTEM
  -sINCOMING_MODULE_JS_API=wasmMemory,instantiateWasm,printErr
  -sDYNAMIC_EXECUTION=0  # so that a Content-Security-Policy needs no 'unsafe-eval'
  -sALLOW_MEMORY_GROWTH -sINITIAL_MEMORY=16MB -sMAXIMUM_MEMORY=4GB -Wno-pthreads-mem-growth
  # With the stack at the lowest addresses, an overflow traps instead of overwriting data.
  -sSTACK_SIZE=8MB -sDEFAULT_PTHREAD_STACK_SIZE=1MB -Wl,--stack-first
  -sPTHREAD_POOL_SIZE=Module.helpers -sPTHREAD_POOL_SIZE_STRICT=2)

# A browser refuses a whole module for one instruction that it lacks, so the same objects are linked with and without
# the kernels for relaxed SIMD.
foreach(name engine engine_relaxed)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE web_bindings)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${site}/onebit)
endforeach()
target_link_libraries(engine_relaxed PRIVATE onebit_wasmrelaxed)

# This libc++ counts std::jthread and std::stop_token as experimental.
foreach(folder base streaming cpu gpu engine runtime capi)
  target_compile_options(onebit_${folder} PRIVATE -fexperimental-library)
endforeach()

find_program(TSC tsc REQUIRED)
file(GLOB scripts CONFIGURE_DEPENDS *.ts onebit/*.ts)
add_custom_command(OUTPUT ${site}/demo.js DEPENDS tsconfig.json ${scripts}
  COMMAND ${TSC} -p ${CMAKE_CURRENT_SOURCE_DIR} --outDir ${site} COMMENT "Checking and compiling TypeScript")
add_custom_target(web ALL DEPENDS ${site}/demo.js)
add_dependencies(web engine engine_relaxed)

include(${PROJECT_SOURCE_DIR}/cmake/page_libraries.cmake)
include(${PROJECT_SOURCE_DIR}/src/server/page/sources.cmake)
foreach(file index.html demo.css)
  configure_file(${file} ${site}/ COPYONLY)
endforeach()
page_join(style "${page_library_style}" ${transcript_styles})
file(CONFIGURE OUTPUT ${site}/style.css @ONLY CONTENT "@style@")
page_join(script "${page_library_script}" ${transcript_scripts})
file(CONFIGURE OUTPUT ${site}/transcript.js @ONLY CONTENT
  "@script@\nexport { answerNode, clearNotice, renderAnswer, withAutoScroll, questionNode, showNotice };\n")
