allstop_program(allstop-keeper USES agent/keeper/driver LINKS allstop_static_runtime)
add_dependencies(allstop-keeper allstop-helper)
