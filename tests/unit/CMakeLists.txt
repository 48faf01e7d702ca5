find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE
  agent_daemon_driver agent_keeper_driver agent_resources_ray head_driver parser_properties
  GTest::gmock_main)
allstop_use_precompiled_headers(unit_tests)
add_test(NAME unit COMMAND unit_tests)
set_property(SOURCE access_test.cc PROPERTY COMPILE_DEFINITIONS
             ALLSTOP_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
