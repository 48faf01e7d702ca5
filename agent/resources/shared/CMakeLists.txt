allstop_library(USES common/model common/part common/signalling)
