allstop_library(USES head/core/types)
