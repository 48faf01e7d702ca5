allstop_program(allstop USES cli/ssh cli/syntax LINKS allstop_static_runtime)
