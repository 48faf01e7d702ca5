allstop_library(USES common/metrics head/driver)
