allstop_library(USES common/config LINKS OpenSSL::SSL)
