# For the packages: links every library but the C library into the program and libonebit. libcurl is opened when it is needed.
# Only linking changes, so the objects are those of any other build.

find_package(CURL REQUIRED)  # the shared one, which is needed only if lazy_curl.cpp lacks a function
set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)  # which pkg_check_modules heeds too
set(OPENSSL_USE_STATIC_LIBS ON)
add_link_options(-static-libstdc++ -static-libgcc -Wl,--as-needed,--gc-sections,-z,relro,-z,now)
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -l:libtinfo.a -l:libbsd.a -l:libmd.a")  # for libedit

string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -l:libcmark-gfm.a -l:libffi.a -l:libpcre2-8.a -l:libz.a")  # for the readers

# These define what libcurl, fmt and GMime's larger dependencies would, so the linker finds no need for them.
add_library(onebit_standalone OBJECT packaging/lazy_curl.cpp packaging/lean_gmime.cpp)
onebit_configure(onebit_standalone)
target_link_libraries(onebit_standalone PRIVATE CURL::libcurl fmt::fmt)
add_library(onebit_static_fmt OBJECT packaging/static_fmt.cpp)
onebit_configure(onebit_static_fmt)
target_link_libraries(onebit_static_fmt PRIVATE fmt::fmt)
target_compile_options(onebit_static_fmt PRIVATE -fkeep-inline-functions)
cmake_language(DEFER CALL target_link_libraries onebit PRIVATE onebit_standalone onebit_static_fmt)
cmake_language(DEFER CALL target_link_libraries onebit_shared PRIVATE onebit_static_fmt)

# Likewise for ICU's 30 MB of data, of which word breaks need a small part.
find_library(ONEBIT_ICU_DATA libicudata.a REQUIRED)
add_custom_command(OUTPUT icu_data.o
  COMMAND ${PROJECT_SOURCE_DIR}/packaging/icu_data.sh ${ONEBIT_ICU_DATA} ${CMAKE_CXX_COMPILER} icu_data.o
  DEPENDS packaging/icu_data.sh ${ONEBIT_ICU_DATA} VERBATIM)
add_custom_target(onebit_icu_data DEPENDS icu_data.o)
add_dependencies(onebit_standalone onebit_icu_data)
cmake_language(DEFER CALL target_link_options onebit PRIVATE ${PROJECT_BINARY_DIR}/icu_data.o)
