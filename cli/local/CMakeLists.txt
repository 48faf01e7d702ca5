allstop_library(USES cli/commands)
