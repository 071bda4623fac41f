shardsim_layer(cli
  SOURCES
    reports/case.cpp reports/charts.cpp reports/junit.cpp reports/markup.cpp reports/page.cpp
    reports/rank_map.cpp reports/shard_picture.cpp reports/trace.cpp
    arguments.cpp bisect_command.cpp campaign_report.cpp command.cpp dispatch.cpp failing_file.cpp
    fuzz_command.cpp interrupt.cpp job_command.cpp launch_command.cpp main.cpp mpirun.cpp
    own_files.cpp own_job.cpp plan_command.cpp progress_bar.cpp remote_workers.cpp
    reproduce_command.cpp revisions.cpp run_command.cpp scenario_files.cpp shipped_files.cpp
    shrink_command.cpp summary.cpp sweep_command.cpp validate_command.cpp validate_events.cpp
    validate_framework.cpp validate_output.cpp validate_work.cpp
  LAYERS fuzz planning validation
  PRIVATE CLI11::CLI11 PkgConfig::xxhash pugixml::pugixml)
target_include_directories(shardsim_cli SYSTEM PRIVATE ${mustache_INCLUDE_DIR})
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
