file(GLOB sources CONFIGURE_DEPENDS core/*.cc)
add_library(allstop_head_core STATIC ${sources})
target_link_libraries(allstop_head_core PUBLIC allstop_common)

file(GLOB sources CONFIGURE_DEPENDS *.cc api/*.cc)
add_executable(allstop-head ${sources})
target_link_libraries(allstop-head PRIVATE allstop_head_core nlohmann_json::nlohmann_json)
