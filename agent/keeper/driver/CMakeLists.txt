allstop_library(USES agent/keeper/containment agent/logs agent/power_off LINKS ${CMAKE_DL_LIBS})
