file(GLOB sources CONFIGURE_DEPENDS output/*.cc)
add_library(allstop_cli_output STATIC ${sources})
target_link_libraries(allstop_cli_output PUBLIC allstop_base)

file(GLOB sources CONFIGURE_DEPENDS *.cc client/*.cc commands/*.cc exec/*.cc local/*.cc syntax/*.cc)
add_executable(allstop ${sources})
target_link_libraries(allstop PRIVATE allstop_cli_output allstop_common)
# It starts sooner without the shared C++ runtime to relocate.
target_link_libraries(allstop PRIVATE allstop_static_runtime)
