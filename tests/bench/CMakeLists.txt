add_executable(stopwatch stopwatch.cc)
target_link_libraries(stopwatch PRIVATE common_rpc)

add_executable(swarm swarm.cc)
target_link_libraries(swarm PRIVATE agent_daemon_core common_rpc)

add_executable(echo_floor echo_floor.cc)
target_link_libraries(echo_floor PRIVATE common_os deps::grpc)

foreach(program IN ITEMS stopwatch swarm echo_floor)
  allstop_use_precompiled_headers(${program})
endforeach()
