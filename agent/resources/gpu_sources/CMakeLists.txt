allstop_library(USES agent/resources/claims LINKS ${CMAKE_DL_LIBS})
