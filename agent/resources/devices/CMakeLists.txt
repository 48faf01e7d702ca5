allstop_library(USES agent/resources/claims)
