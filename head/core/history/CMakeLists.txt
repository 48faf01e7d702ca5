allstop_library(USES head/core/jobs)
