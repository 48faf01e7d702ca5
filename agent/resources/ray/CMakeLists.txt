allstop_library(USES agent/resources/claims common/http)
