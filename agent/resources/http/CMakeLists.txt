allstop_library(USES common/os LINKS Boost::headers)
