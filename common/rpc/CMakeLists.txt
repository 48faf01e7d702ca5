allstop_library(USES common/tls LINKS deps::grpc allstop_standard_proto OpenSSL::SSL)

# See grpc_mends.h.
if(ALLSTOP_STATIC_GRPC)
  set(accept _Z12grpc_accept4iP21grpc_resolved_addressii)
  target_compile_definitions(common_rpc PRIVATE ALLSTOP_WRAP_ACCEPT="${accept}")
  foreach(function IN ITEMS ${accept} SSL_CTX_new PEM_read_bio_X509_AUX PEM_read_bio_PrivateKey)
    target_link_options(common_rpc INTERFACE LINKER:--wrap=${function}
                        LINKER:--undefined=__wrap_${function},--undefined=${function})
  endforeach()
endif()
