shardsim_layer(engine
  SOURCES
    checkpoint/load.cpp checkpoint/local_storage.cpp checkpoint/manifest.cpp checkpoint/save.cpp
    checkpoint/shard_file.cpp checkpoint/transfer.cpp config.cpp fetch_policy.cpp gatherer.cpp
    optimizer.cpp parameter.cpp quantized_reduction.cpp reduce_scatter.cpp reducer.cpp
    resharding.cpp schedules.cpp
    checkpoint/engine_calls.cpp coordinator.cpp engine.cpp engine_surgery.cpp interception.cpp
    leaf.cpp model_link.cpp recompute.cpp
  LAYERS platform kernels formats
  PUBLIC LibTorch::LibTorch
  PRIVATE PkgConfig::xxhash)
# Only the second batch reads LibTorch's headers, so most mutants are built in seconds.
set_target_properties(shardsim_engine PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
shardsim_test(engine_test SOURCES fetch_policy_test.cpp layout_test.cpp LIBRARIES shardsim::engine)
shardsim_benchmark(aten_bench SOURCES aten_bench.cpp LIBRARIES shardsim::engine)
