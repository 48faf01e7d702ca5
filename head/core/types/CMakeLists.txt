allstop_library(USES common/model)
