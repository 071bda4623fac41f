shardsim_layer(fuzz
  SOURCES
    campaign.cpp cause.cpp draw_config.cpp draw_model.cpp draw_program.cpp draw_script.cpp
    fit_script.cpp generator.cpp guide.cpp known.cpp script_case.cpp script_run.cpp shrinker.cpp
    simplify.cpp sweep.cpp triage.cpp trial.cpp worker.cpp
  LAYERS python
  PUBLIC rapidcheck)
shardsim_test(properties_test
  SOURCES faults_test.cpp guide_test.cpp plan_test.cpp properties_test.cpp triage_test.cpp
  LIBRARIES shardsim::fuzz shardsim::planning PkgConfig::xxhash)
if(SHARDSIM_TESTS)
  shardsim_program(compare_stand_ins SOURCES compare_stand_ins.cpp LIBRARIES shardsim::fuzz)
  shardsim_program(print_cases SOURCES print_cases.cpp LIBRARIES shardsim::fuzz)
endif()
