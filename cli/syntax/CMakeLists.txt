allstop_library(USES cli/exec cli/local LINKS CLI11::CLI11)
