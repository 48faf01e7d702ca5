allstop_library(USES common/tls LINKS SQLite::SQLite3 ZLIB::ZLIB)
