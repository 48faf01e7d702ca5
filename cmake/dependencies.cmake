# Defines deps::protobuf (with Abseil), deps::grpc, deps::libevent, deps::spdlog and deps::toml,
# and finds the rest.

option(ALLSTOP_STATIC_GRPC "Link gRPC, protobuf, Abseil and libevent statically, as packages need" ON)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(spdlog REQUIRED)
find_program(PROTOC protoc REQUIRED)
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)

# Debian's CMake packages name only the shared libraries, so the archives come from pkg-config.
function(allstop_import name)
  cmake_parse_arguments(arg "" "" "MODULES" ${ARGN})
  pkg_check_modules(${name} REQUIRED ${arg_MODULES})
  set(libraries "")
  foreach(library IN LISTS ${name}_STATIC_LIBRARIES)
    set(file "${library}")
    if(ALLSTOP_STATIC_GRPC
       AND library MATCHES "^(absl_|grpc|gpr|upb|protobuf|re2|cares|address_|event)")
      set(file "lib${library}.a")
    endif()
    find_library(LIBRARY_${file} "${file}" HINTS ${${name}_LIBRARY_DIRS})
    if(LIBRARY_${file})
      list(APPEND libraries "${LIBRARY_${file}}")
    else()
      list(APPEND libraries "-l${library}")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES libraries)
  list(JOIN libraries "," group)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIRS})
  target_link_libraries(deps::${name} INTERFACE "$<LINK_GROUP:RESCAN,${group}>" Threads::Threads)
endfunction()

set(abseil statusor strings str_format time flat_hash_map)
# A newer protobuf has a CMake package, and pkg-config takes minutes over the Abseil that it needs.
if(NOT ALLSTOP_STATIC_GRPC)
  find_package(Protobuf CONFIG QUIET)
endif()
if(Protobuf_FOUND)
  find_package(absl CONFIG REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  list(TRANSFORM abseil PREPEND absl::)
  add_library(deps::protobuf INTERFACE IMPORTED)
  target_link_libraries(deps::protobuf INTERFACE protobuf::libprotobuf ${abseil} Threads::Threads)
  add_library(deps::grpc INTERFACE IMPORTED)
  target_link_libraries(deps::grpc INTERFACE gRPC::grpc++)
else()
  list(TRANSFORM abseil PREPEND absl_)
  allstop_import(protobuf MODULES protobuf ${abseil})
  # Debian 13's gRPC needs it without saying so, and Debian 12's Abseil does not have it.
  pkg_check_modules(abseil_log QUIET absl_log)
  if(abseil_log_FOUND)
    set(log absl_log)
  endif()
  allstop_import(grpc MODULES grpc++ protobuf ${log})
endif()

allstop_import(libevent MODULES libevent libevent_pthreads)

# Debian has no archives of spdlog and fmt, so both are used header-only.
add_library(deps::spdlog INTERFACE IMPORTED)
target_include_directories(deps::spdlog INTERFACE
  $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(deps::spdlog INTERFACE SPDLOG_FMT_EXTERNAL FMT_HEADER_ONLY)

add_library(deps::toml INTERFACE IMPORTED)
target_include_directories(deps::toml INTERFACE "${TOMLPLUSPLUS_INCLUDE_DIR}")
