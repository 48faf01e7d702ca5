allstop_library(USES agent/resources/gpu_watcher agent/resources/stray_ladder agent/resources/strays)
