allstop_library(USES common/metadata)
