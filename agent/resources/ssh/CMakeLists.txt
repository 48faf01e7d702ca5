allstop_library(USES agent/resources/shared)
