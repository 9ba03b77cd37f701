# What the program needs beyond the library.

find_package(CLI11 2.1 REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
