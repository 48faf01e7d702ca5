allstop_library(USES common/rpc common/store head/kubernetes)
