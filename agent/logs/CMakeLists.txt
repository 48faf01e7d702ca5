allstop_library(USES common/os)
