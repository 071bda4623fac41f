shardsim_layer(harness
  SOURCES
    checks/arithmetic.cpp checks/comparison.cpp checks/export.cpp checks/gradients.cpp
    checks/incidents.cpp checks/memory.cpp checks/quantized_blocks.cpp checks/recovery.cpp
    checks/resume.cpp checks/state.cpp checks/surgery.cpp checks/update.cpp checks/weights.cpp
    observations/digest.cpp observations/history.cpp observations/recorder.cpp
    reference/adapters.cpp reference/gradient_sum.cpp reference/optimizer.cpp reference/passes.cpp
    reference/schedules.cpp reference/weights.cpp
    exporter.cpp report.cpp run.cpp run_checkpoints.cpp runner.cpp situations.cpp
    targets/engine/engine_target.cpp targets/engine/footprint.cpp targets/engine/on_device.cpp
    targets/engine/rank.cpp targets/engine/simulated_ranks.cpp
  LAYERS scenarios
  PRIVATE PkgConfig::xxhash)
add_subdirectory(targets/mpi)
add_subdirectory(targets/python)

shardsim_test(harness_test
  SOURCES
    checks/quantized_blocks_test.cpp reference/gradient_sum_test.cpp
    targets/engine/checks_test.cpp targets/engine/runner_test.cpp
  LIBRARIES shardsim::harness)
shardsim_test(engine_on_simulator_test
  SOURCES
    engine_tests/checkpoint_test.cpp engine_tests/engine_test.cpp engine_tests/fused_test.cpp
    engine_tests/model_test.cpp engine_tests/recompute_test.cpp engine_tests/surgery_test.cpp
  LIBRARIES shardsim::models shardsim::sim)
foreach(name rank_step_bench scaling_bench)
  shardsim_benchmark(${name} SOURCES targets/engine/${name}.cpp LIBRARIES shardsim::harness)
endforeach()
