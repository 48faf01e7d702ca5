allstop_program(allstop-agent USES agent/daemon/api)
add_dependencies(allstop-agent allstop-keeper)
