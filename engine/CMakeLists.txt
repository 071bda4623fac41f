shardsim_layer(engine
  SOURCES
    checkpoint/engine_calls.cpp checkpoint/load.cpp checkpoint/local_storage.cpp
    checkpoint/manifest.cpp checkpoint/save.cpp checkpoint/shard_file.cpp checkpoint/transfer.cpp
    config.cpp coordinator.cpp engine.cpp engine_surgery.cpp fetch_policy.cpp gatherer.cpp
    interception.cpp leaf.cpp model_link.cpp optimizer.cpp parameter.cpp quantized_reduction.cpp
    recompute.cpp reduce_scatter.cpp reducer.cpp resharding.cpp schedules.cpp
  LAYERS platform kernels formats
  PUBLIC LibTorch::LibTorch
  PRIVATE PkgConfig::xxhash)
shardsim_test(engine_test SOURCES fetch_policy_test.cpp layout_test.cpp LIBRARIES shardsim::engine)
shardsim_benchmark(aten_bench SOURCES aten_bench.cpp LIBRARIES shardsim::engine)
