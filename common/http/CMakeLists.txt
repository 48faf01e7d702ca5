# Only the header of libcurl is used, and the linker drops the library.
allstop_library(USES common/base LINKS CURL::libcurl ${CMAKE_DL_LIBS})
