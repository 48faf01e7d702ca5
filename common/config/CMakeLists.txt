allstop_library(USES common/model common/os LINKS CLI11::CLI11 deps::toml)
