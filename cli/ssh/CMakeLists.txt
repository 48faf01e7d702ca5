allstop_library(USES cli/exec)
