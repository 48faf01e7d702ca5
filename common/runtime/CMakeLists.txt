# The programs link the C++ runtime statically. Enterprise Linux 9 has an older one, and so may the
# job's LD_LIBRARY_PATH, under which the helper runs. They also start sooner that way, and a keeper
# dirties fewer pages.
add_library(allstop_static_runtime OBJECT old_glibc.c)
# A shared protobuf brings the shared runtime along, and one process must not have both.
if(ALLSTOP_STATIC_GRPC)
  target_link_options(allstop_static_runtime INTERFACE -static-libstdc++ -static-libgcc)
endif()
