allstop_library(USES agent/resources/gpu_sources)
