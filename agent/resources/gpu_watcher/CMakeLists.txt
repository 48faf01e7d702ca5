allstop_library(USES agent/gpu_presence agent/resources/gpu_sources)
