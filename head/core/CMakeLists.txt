allstop_library(USES head/core/access head/core/fencing head/core/history head/core/kubernetes)
