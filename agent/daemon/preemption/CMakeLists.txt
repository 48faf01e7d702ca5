allstop_library(USES common/power LINKS CURL::libcurl)
