shardsim_layer(scenarios
  SOURCES
    checks/comparison.cpp checks/export.cpp checks/gradients.cpp checks/incidents.cpp checks/memory.cpp
    checks/update.cpp checks/weights.cpp
    dataset.cpp deepspeed_config.cpp digest.cpp engine_target.cpp footprint.cpp recorder.cpp
    reference.cpp reference_optimizer.cpp report.cpp runner.cpp scenario.cpp
  LAYERS models sim
  PRIVATE PkgConfig::xxhash)
shardsim_test(scenarios_test
  SOURCES checks/checks_test.cpp runner_test.cpp scenario_test.cpp
  LIBRARIES shardsim::scenarios)
shardsim_benchmark(rank_step_bench SOURCES rank_step_bench.cpp LIBRARIES shardsim::scenarios)
