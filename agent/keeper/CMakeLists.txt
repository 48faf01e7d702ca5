allstop_program(allstop-keeper USES agent/keeper/driver agent/keeper/subreapers
                LINKS allstop_static_runtime)
add_dependencies(allstop-keeper allstop-helper)
