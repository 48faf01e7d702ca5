allstop_library(USES common/model common/os LINKS deps::libevent)
