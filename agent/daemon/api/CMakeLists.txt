allstop_library(USES agent/daemon/driver common/metrics)
