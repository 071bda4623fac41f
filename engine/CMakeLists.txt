shardsim_layer(engine
  SOURCES
    adoption.cpp config.cpp coordinator.cpp engine.cpp fetch_policy.cpp gatherer.cpp interception.cpp leaf.cpp
    model_link.cpp optimizer.cpp parameter.cpp reducer.cpp
  LAYERS platform kernels
  PUBLIC LibTorch::LibTorch)
shardsim_test(engine_test
  SOURCES engine_test.cpp fetch_policy_test.cpp layout_test.cpp
  LIBRARIES shardsim::engine shardsim::sim)
