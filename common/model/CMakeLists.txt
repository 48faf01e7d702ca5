allstop_library(USES common/base)
