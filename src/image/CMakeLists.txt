include(CMakeDependentOption)
cmake_dependent_option(ONEBIT_IMAGES "Read images (needs libjpeg, libpng, libwebp and libexif)" ON
  "NOT ONEBIT_SOURCES;NOT CMAKE_CROSSCOMPILING" OFF)

if(ONEBIT_IMAGES)
  pkg_check_modules(IMAGES REQUIRED IMPORTED_TARGET GLOBAL libexif libjpeg libpng libwebpdemux libwebp)
  onebit_library(image SOURCES decode.cpp resize.cpp USES onebit_base PRIVATE PkgConfig::IMAGES)
else()
  onebit_library(image SOURCES absent/decode.cpp resize.cpp USES onebit_base)
endif()
onebit_test_tool(image_driver USES onebit_image)
