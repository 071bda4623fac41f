shardsim_layer(fuzz
  SOURCES
    campaign.cpp cause.cpp draw_config.cpp draw_model.cpp draw_program.cpp generator.cpp known.cpp
    shrinker.cpp simplify.cpp triage.cpp trial.cpp worker.cpp
  LAYERS bridge
  PUBLIC rapidcheck)
shardsim_test(properties_test
  SOURCES plan_test.cpp properties_test.cpp triage_test.cpp
  LIBRARIES shardsim::fuzz shardsim::planning PkgConfig::xxhash)
