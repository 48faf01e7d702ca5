cmake_minimum_required(VERSION 3.25)
project(allstop VERSION 0.1.0 LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(ALLSTOP_WERROR "Treat compiler warnings as errors" OFF)
set(ALLSTOP_SANITIZE "" CACHE STRING "asan, for ASan with UBSan, or tsan")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The sources of a folder are compiled together, so each template is instantiated once for them all.
# They therefore must not define the same private name.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile the sources of a folder together")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_compile_options(-ffunction-sections -fdata-sections -fstack-protector-strong)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

include(cmake/dependencies.cmake)
if(ALLSTOP_SANITIZE)
  include(cmake/sanitize.cmake)
endif()
include(cmake/folders.cmake)
# Newer libraries deprecate functions whose replacements Debian 12 does not have.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    -Wno-error=deprecated-declarations
                    $<$<BOOL:${ALLSTOP_WERROR}>:-Werror>)
# It fires for any function that takes a temporary and returns a reference to something else.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
include_directories("${PROJECT_SOURCE_DIR}")

add_subdirectory(proto)
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     agent/CMakeLists.txt cli/CMakeLists.txt common/CMakeLists.txt head/CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder "${list}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

add_subdirectory(deploy)
