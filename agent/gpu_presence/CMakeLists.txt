allstop_library(USES common/os LINKS ${CMAKE_DL_LIBS})
