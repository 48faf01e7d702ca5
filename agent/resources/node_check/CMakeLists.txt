allstop_library(USES agent/resources/stray_ladder agent/resources/strays)
