shardsim_layer(scenarios
  SOURCES
    checks/arithmetic.cpp
    checks/comparison.cpp checks/export.cpp checks/gradients.cpp checks/incidents.cpp
    checks/memory.cpp checks/quantized_blocks.cpp
    checks/recovery.cpp checks/resume.cpp checks/state.cpp checks/surgery.cpp
    checks/update.cpp checks/weights.cpp
    reference/adapters.cpp reference/gradient_sum.cpp reference/optimizer.cpp reference/passes.cpp
    reference/schedules.cpp reference/weights.cpp
    accelerate_config.cpp dataset.cpp deepspeed_config.cpp deepspeed_numerics.cpp
    deepspeed_writer.cpp digest.cpp engine_target.cpp exporter.cpp faults.cpp footprint.cpp
    history.cpp on_device.cpp program.cpp rank.cpp recorder.cpp report.cpp run.cpp
    run_checkpoints.cpp runner.cpp scenario.cpp settings.cpp simulated_site.cpp situations.cpp
    sweep.cpp
  LAYERS models sim
  PRIVATE PkgConfig::xxhash)
shardsim_test(scenarios_test
  SOURCES
    checks/checks_test.cpp checks/quantized_blocks_test.cpp faults_test.cpp
    reference/gradient_sum_test.cpp runner_test.cpp
    scenario_test.cpp
  LIBRARIES shardsim::scenarios)
shardsim_benchmark(rank_step_bench SOURCES rank_step_bench.cpp LIBRARIES shardsim::scenarios)
shardsim_benchmark(scaling_bench SOURCES scaling_bench.cpp LIBRARIES shardsim::scenarios)
