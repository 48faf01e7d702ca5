# All that the keeper may use: no gRPC, TLS or SQLite.
file(GLOB sources CONFIGURE_DEPENDS base/*.cc jobs/*.cc os/*.cc part/*.cc text/*.cc)
add_library(allstop_base STATIC ${sources})
target_link_libraries(allstop_base PUBLIC allstop_proto PRIVATE deps::spdlog)
set_property(SOURCE base/version.cc PROPERTY COMPILE_DEFINITIONS ALLSTOP_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS
     config/*.cc etcd/*.cc metrics/*.cc power/*.cc rpc/*.cc store/*.cc tls/*.cc)
add_library(allstop_common STATIC ${sources})
target_include_directories(allstop_common SYSTEM PRIVATE "${TOMLPLUSPLUS_INCLUDE_DIR}")
target_link_libraries(allstop_common
  PUBLIC allstop_base allstop_etcd_proto
  PRIVATE deps::grpc CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::SSL SQLite::SQLite3
          ZLIB::ZLIB)
# Only one source sees these headers, whose names are too common to be on every include path.
target_link_libraries(allstop_common PRIVATE $<LINK_ONLY:allstop_standard_proto>)
add_dependencies(allstop_common allstop_standard_proto)
set_property(SOURCE rpc/standard_services.cc
             PROPERTY COMPILE_OPTIONS "-isystem${CMAKE_CURRENT_BINARY_DIR}/rpc/standard")
