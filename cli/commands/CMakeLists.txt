allstop_library(USES cli/client common/metadata common/store)
