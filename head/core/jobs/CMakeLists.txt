allstop_library(USES head/core/shared)
