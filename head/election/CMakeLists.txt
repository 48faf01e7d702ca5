allstop_library(USES head/config head/etcd)
