allstop_library(USES agent/keeper/core common/part common/signalling)
