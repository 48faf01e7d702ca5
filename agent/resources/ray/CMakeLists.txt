allstop_library(USES agent/resources/claims LINKS CURL::libcurl ${CMAKE_DL_LIBS})

# Only the header of libcurl is used. The library is loaded when it is first needed.
target_link_options(agent_resources_ray INTERFACE LINKER:--as-needed)
