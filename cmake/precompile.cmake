# Parses protobuf's and Abseil's headers once. Without optimisation, that is most of a build.
target_precompile_headers(allstop_proto PRIVATE
  <absl/status/statusor.h> <google/protobuf/duration.pb.h> <google/protobuf/map_field.h>
  <google/protobuf/timestamp.pb.h>)
foreach(directory IN ITEMS common head agent cli tests/unit tests/sim tests/fuzz)
  if(directory MATCHES "^tests/" AND NOT BUILD_TESTING)
    continue()
  endif()
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets allstop_static_runtime)  # It is C.
  foreach(target IN LISTS targets)
    target_precompile_headers(${target} REUSE_FROM allstop_proto)
  endforeach()
endforeach()
