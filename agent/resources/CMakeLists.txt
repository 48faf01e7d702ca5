allstop_program(allstop-helper USES agent/resources/containers agent/resources/devices
                agent/resources/gpus agent/resources/node_check agent/resources/ray agent/resources/slurm
                LINKS allstop_static_runtime)

# A kind registers itself, so nothing refers to its code, and the linker would leave a library of it
# out. The helper therefore takes the objects of every folder below this one.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  string(REGEX REPLACE ".*/([^/]+)/CMakeLists.txt" "agent_resources_\\1" library "${list}")
  target_link_libraries(allstop-helper PRIVATE $<TARGET_OBJECTS:${library}> ${library})
endforeach()
