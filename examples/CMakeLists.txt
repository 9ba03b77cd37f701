# A standalone project. It links an installed libonebit, or with -DONEBIT_REPOSITORY=URL builds one from source.
cmake_minimum_required(VERSION 3.25)
project(onebit_example LANGUAGES C)

if(ONEBIT_REPOSITORY)
  include(FetchContent)
  set(ONEBIT_TAG main CACHE STRING "The branch, tag or commit to build")
  FetchContent_Declare(onebit GIT_REPOSITORY ${ONEBIT_REPOSITORY} GIT_TAG ${ONEBIT_TAG})
  FetchContent_MakeAvailable(onebit)
else()
  find_package(onebit 0.1 REQUIRED)
endif()

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE onebit::onebit)
