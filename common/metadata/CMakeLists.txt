allstop_library(USES common/http common/power)
