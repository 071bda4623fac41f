shardsim_layer(fuzz
  SOURCES
    campaign.cpp cause.cpp draw_config.cpp draw_model.cpp draw_program.cpp generator.cpp known.cpp
    shrinker.cpp simplify.cpp sweep.cpp triage.cpp trial.cpp worker.cpp
  LAYERS python
  PUBLIC rapidcheck)
shardsim_test(properties_test
  SOURCES faults_test.cpp plan_test.cpp properties_test.cpp triage_test.cpp
  LIBRARIES shardsim::fuzz shardsim::planning PkgConfig::xxhash)
