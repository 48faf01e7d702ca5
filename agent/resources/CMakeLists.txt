allstop_library(USES common/model common/part LINKS ${CMAKE_DL_LIBS})
