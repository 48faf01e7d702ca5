file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(simulate ${sources})
target_link_libraries(simulate PRIVATE agent_daemon_core agent_keeper_core head_core)
allstop_use_precompiled_headers(simulate)
