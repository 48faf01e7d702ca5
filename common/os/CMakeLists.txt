allstop_library(USES common/base LINKS deps::spdlog)
