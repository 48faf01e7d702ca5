allstop_library(USES common/config common/part LINKS nlohmann_json::nlohmann_json)
