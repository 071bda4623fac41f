shardsim_layer(cli
  SOURCES
    command.cpp fuzz_command.cpp interrupt.cpp progress_bar.cpp run_command.cpp summary.cpp
    sweep_command.cpp
  LAYERS fuzz)
shardsim_program(shardsim SOURCES main.cpp LIBRARIES shardsim::cli CLI11::CLI11)
target_compile_definitions(shardsim PRIVATE SHARDSIM_VERSION="${PROJECT_VERSION}")

if(SHARDSIM_TESTS)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/ScenarioTests.cmake.in scenario_tests.cmake @ONLY)
  set_property(DIRECTORY APPEND PROPERTY
    TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/scenario_tests.cmake)
endif()
