allstop_program(allstop-head USES head/api LINKS allstop_static_runtime)
