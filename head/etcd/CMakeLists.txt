allstop_library(USES common/rpc common/store)
# Its headers show the messages of etcd's API.
target_link_libraries(head_etcd PUBLIC allstop_etcd_proto)
