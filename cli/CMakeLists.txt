shardsim_layer(cli
  SOURCES
    child.cpp command.cpp fuzz_command.cpp interrupt.cpp launch_command.cpp main.cpp mpirun.cpp
    progress_bar.cpp run_command.cpp scenario_files.cpp summary.cpp sweep_command.cpp
    validate_command.cpp validate_news.cpp validate_output.cpp validate_work.cpp
  LAYERS fuzz validation
  PRIVATE CLI11::CLI11)
target_compile_definitions(shardsim_cli PRIVATE SHARDSIM_VERSION="${PROJECT_VERSION}")
shardsim_program(shardsim LIBRARIES shardsim::cli ${SHARDSIM_GPUS})
if(TARGET gpu_doubles)
  shardsim_program(shardsim_on_doubles LIBRARIES shardsim::cli cuda_gpus gpu_doubles)
endif()

if(SHARDSIM_TESTS)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/ScenarioTests.cmake.in scenario_tests.cmake @ONLY)
  set_property(DIRECTORY APPEND PROPERTY
    TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/scenario_tests.cmake)
endif()
