allstop_program(allstop-agent USES agent/daemon/api LINKS allstop_static_runtime)
add_dependencies(allstop-agent allstop-keeper)
