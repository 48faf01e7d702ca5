allstop_library(USES common/model common/os)
