# They run in this order, which is also that in which one's failure tends to cause the next one's.
shardsim_register(KIND check TYPE CheckKind HEADER harness/checks/check.h FOLDER checks NAMES
  buffers
  error
  collectives
  replicas
  weights
  reads
  module_buffers
  outputs
  recovery
  gradients
  update
  surgery
  data
  resume
  memory
  poison
  export
  saves
  streams
  traffic)
shardsim_layer(harness
  SOURCES
    ${registered} checks/arithmetic.cpp checks/comparison.cpp checks/differences.cpp
    checks/norm_terms.cpp checks/quantized_blocks.cpp checks/state.cpp
    observations/digest.cpp observations/history.cpp observations/recorder.cpp
    report.cpp run.cpp situations.cpp targets/exporter.cpp targets/scenario_target.cpp
    reference/adapters.cpp reference/gradient_sum.cpp reference/optimizer.cpp reference/passes.cpp
    reference/quantized_node_sum.cpp reference/schedules.cpp reference/weights.cpp
    targets/engine/engine_executor.cpp targets/engine/footprint.cpp targets/engine/on_device.cpp
    targets/engine/rank.cpp targets/engine/simulated_ranks.cpp
  LAYERS heap scenarios
  PRIVATE PkgConfig::xxhash)
# Only the second batch reads LibTorch's headers.
set_target_properties(shardsim_harness PROPERTIES UNITY_BUILD_BATCH_SIZE 32)
add_subdirectory(targets/mpi)
add_subdirectory(targets/python)

shardsim_test(harness_test
  SOURCES
    checks/quantized_blocks_test.cpp checks/update_bounds_test.cpp reference/gradient_sum_test.cpp
    targets/engine/checks_test.cpp targets/engine/runner_test.cpp targets/save_history_test.cpp
  LIBRARIES shardsim::harness)
shardsim_test(engine_on_simulator_test
  SOURCES
    engine_tests/checkpoint_test.cpp engine_tests/engine_test.cpp engine_tests/fused_test.cpp
    engine_tests/model_test.cpp engine_tests/recompute_test.cpp engine_tests/surgery_test.cpp
  LIBRARIES shardsim::models shardsim::sim)
foreach(name rank_step_bench scaling_bench)
  shardsim_benchmark(${name} SOURCES targets/engine/${name}.cpp LIBRARIES shardsim::harness)
endforeach()
