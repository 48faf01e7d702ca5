set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(stubborn workloads/stubborn.c)
target_link_libraries(stubborn PRIVATE Threads::Threads)

add_executable(fork_storm workloads/fork_storm.c)

add_library(old_kernel MODULE workloads/old_kernel.c)
add_library(wrong_clock MODULE workloads/wrong_clock.c)
add_library(no_threads MODULE workloads/no_threads.c)

add_subdirectory(fuzz)
add_subdirectory(unit)

# Small programs that the end-to-end tests run, one to a file.
file(GLOB programs CONFIGURE_DEPENDS programs/*.cc)
foreach(source IN LISTS programs)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE agent_daemon_preemption)
  allstop_use_precompiled_headers(${name})
endforeach()

# A stand-in for NVIDIA's libraries, if `./dev test` has fetched their header.
file(GLOB nvml_header CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/.tools/nvml/targets/*/include/nvml.h")
if(nvml_header)
  get_filename_component(nvml_include "${nvml_header}" DIRECTORY)
  add_library(nvidia_stand_in MODULE workloads/nvidia_stand_in.c)
  target_include_directories(nvidia_stand_in SYSTEM PRIVATE "${nvml_include}")
endif()

add_subdirectory(sim)
add_subdirectory(transcripts)
add_subdirectory(bench)
