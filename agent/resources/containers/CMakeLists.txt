allstop_library(USES agent/resources/http agent/resources/shared LINKS nlohmann_json::nlohmann_json)
