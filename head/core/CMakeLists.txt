allstop_library(USES head/core/access head/core/fencing head/core/kubernetes)
