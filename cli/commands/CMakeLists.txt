allstop_library(USES cli/client common/store)
