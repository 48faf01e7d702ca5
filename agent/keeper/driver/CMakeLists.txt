allstop_library(USES agent/keeper/containment agent/logs agent/power_off agent/resources
                LINKS ${CMAKE_DL_LIBS})
