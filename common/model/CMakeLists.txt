allstop_library(USES common/base LINKS ZLIB::ZLIB)
