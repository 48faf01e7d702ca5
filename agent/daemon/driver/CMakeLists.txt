allstop_library(
  USES agent/daemon/core agent/daemon/preemption agent/gpu_presence agent/logs agent/power_off
       agent/watchdog
       common/rpc common/store)
