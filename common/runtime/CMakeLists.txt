# For programs that link the C++ runtime statically. A keeper does, because there is one for each
# part and relocating the shared runtime dirties its pages. The CLI starts sooner that way, and the
# helper runs under the job's LD_LIBRARY_PATH, which may lead to an older runtime.
add_library(allstop_static_runtime OBJECT old_glibc.c)
# A shared protobuf brings the shared runtime along, and one process must not have both.
if(ALLSTOP_STATIC_GRPC)
  target_link_options(allstop_static_runtime INTERFACE -static-libstdc++ -static-libgcc)
endif()
