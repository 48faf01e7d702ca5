allstop_library(USES common/power common/tls)
