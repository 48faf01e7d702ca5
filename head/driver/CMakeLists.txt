allstop_library(USES head/core head/election)
