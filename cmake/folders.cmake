# Each folder of the product is one target, named after its path: common/os is `common_os`. Its
# CMakeLists.txt makes one call of allstop_library or allstop_program, with these arguments:
#
#   USES   the folders whose headers it may include. What they use, it may use too.
#   LINKS  other targets that it needs, such as libraries from outside.
#
# tests/layers.py reads the same calls, and refuses an include that they do not allow.

# Most of the time for a source would go into the headers of protobuf, Abseil and the public API.
function(allstop_use_precompiled_headers target)
  target_precompile_headers(${target} REUSE_FROM allstop_proto)
endfunction()

function(allstop_fill_target target)
  cmake_parse_arguments(arg "" "" "USES;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(TRANSFORM arg_USES REPLACE "/" "_")
  target_sources(${target} PRIVATE ${sources})
  target_link_libraries(${target} PUBLIC ${arg_USES} allstop_proto PRIVATE ${arg_LINKS})
  allstop_use_precompiled_headers(${target})
endfunction()

function(allstop_library)
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  string(REPLACE "/" "_" target "${folder}")
  add_library(${target} STATIC)
  allstop_fill_target(${target} ${ARGN})
endfunction()

function(allstop_program name)
  add_executable(${name})
  allstop_fill_target(${name} ${ARGN})
endfunction()
