allstop_library(USES common/power common/tls head/core/types)
