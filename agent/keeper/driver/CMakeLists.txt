allstop_library(USES agent/gpu_presence agent/keeper/containment agent/logs agent/power_off agent/watchdog)
