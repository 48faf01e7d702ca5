allstop_library(USES common/tls LINKS deps::grpc allstop_standard_proto)
