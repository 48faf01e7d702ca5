add_library(parser_properties STATIC structure_properties.cc text_properties.cc)
target_link_libraries(parser_properties PUBLIC
  agent_resources_containers agent_resources_kubernetes agent_resources_ray agent_resources_slurm
  agent_resources_ssh cli_syntax common_power)
allstop_use_precompiled_headers(parser_properties)

# Only `run` links this, with clang. It is compiled here so that the build and the lint cover it.
add_library(fuzz_target OBJECT target.cc)
target_compile_definitions(fuzz_target PRIVATE PARSERS=TextParsers)
target_link_libraries(fuzz_target PRIVATE parser_properties)
