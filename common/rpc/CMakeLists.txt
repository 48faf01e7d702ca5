allstop_library(USES common/tls LINKS deps::grpc allstop_standard_proto)

# See accept_errors.h.
if(ALLSTOP_STATIC_GRPC)
  set(accept _Z12grpc_accept4iP21grpc_resolved_addressii)
  target_compile_definitions(common_rpc PRIVATE ALLSTOP_WRAP_ACCEPT="${accept}")
  target_link_options(common_rpc INTERFACE LINKER:--wrap=${accept}
                      LINKER:--undefined=__wrap_${accept},--undefined=${accept})
endif()
