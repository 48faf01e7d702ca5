add_executable(stopwatch stopwatch.cc)
target_link_libraries(stopwatch PRIVATE allstop_common)

add_executable(swarm swarm.cc)
target_link_libraries(swarm PRIVATE allstop_agent_core)

add_executable(echo_floor echo_floor.cc)
target_link_libraries(echo_floor PRIVATE allstop_base deps::grpc)
