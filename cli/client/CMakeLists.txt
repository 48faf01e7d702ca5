allstop_library(USES cli/output common/power common/rpc LINKS OpenSSL::SSL)
