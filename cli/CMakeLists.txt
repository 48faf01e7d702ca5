allstop_program(allstop USES cli/syntax LINKS allstop_static_runtime)
