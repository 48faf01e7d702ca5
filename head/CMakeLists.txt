allstop_program(allstop-head USES head/api)
