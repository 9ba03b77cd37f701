# Installs libonebit, its header, its CMake package and its pkg-config file, as the component `library`. None of them
# names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "The libraries' folder under the prefix")

install(TARGETS onebit_shared EXPORT onebit RUNTIME DESTINATION bin
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES ${PROJECT_SOURCE_DIR}/include/onebit.h DESTINATION include)

install(EXPORT onebit NAMESPACE onebit:: FILE onebitConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/onebit)
write_basic_package_version_file(onebitConfigVersion.cmake VERSION ${PROJECT_VERSION} COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/onebitConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/onebit)

file(RELATIVE_PATH up /prefix/${CMAKE_INSTALL_LIBDIR}/pkgconfig /prefix/include)
file(CONFIGURE OUTPUT onebit.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@up@

Name: onebit
Description: Runs local language models
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lonebit
]])
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/onebit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
