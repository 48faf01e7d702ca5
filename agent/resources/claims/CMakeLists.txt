allstop_library(USES agent/resources/containers)
