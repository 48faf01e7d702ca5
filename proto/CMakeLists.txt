# Only messages are generated: common/rpc serves and calls methods by their descriptors.

# Makes a library of the .proto files given, which are relative to the caller's directory.
function(allstop_proto_library name)
  set(sources "")
  foreach(proto IN LISTS ARGN)
    string(REGEX REPLACE "\\.proto$" ".pb" stem "${CMAKE_CURRENT_BINARY_DIR}/${proto}")
    add_custom_command(
      OUTPUT "${stem}.cc" "${stem}.h"
      COMMAND "${PROTOC}" --cpp_out "${CMAKE_CURRENT_BINARY_DIR}" "${proto}"
      DEPENDS "${proto}"
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      VERBATIM)
    list(APPEND sources "${stem}.cc")
  endforeach()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(${name} PUBLIC deps::protobuf)
  # Generated code is not held to our warnings, and its files use the same private names.
  target_compile_options(${name} PRIVATE -w)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
endfunction()

file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.proto)
allstop_proto_library(allstop_proto ${protos})

# Every other target reuses these. See cmake/folders.cmake.
target_precompile_headers(allstop_proto PRIVATE
  <absl/status/statusor.h> <absl/strings/match.h> <absl/strings/str_cat.h>
  <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>
  <absl/time/time.h> <allstop/v1/job_service.pb.h> <allstop/v1/node_service.pb.h>
  <deque> <filesystem> <functional> <optional> <thread>)
