allstop_library(USES head/election)
