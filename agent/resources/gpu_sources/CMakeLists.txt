allstop_library(USES agent/gpu_presence agent/resources/claims LINKS ${CMAKE_DL_LIBS})
