allstop_program(allstop-helper USES agent/resources LINKS allstop_static_runtime)
