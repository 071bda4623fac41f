shardsim_layer(sim
  SOURCES
    cluster.cpp diagnosis.cpp endpoint.cpp exchange.cpp network.cpp poison.cpp rank_memory.cpp
    scheduler.cpp traffic.cpp
  LAYERS platform
  PUBLIC Threads::Threads
  PRIVATE PkgConfig::xxhash)
shardsim_test(sim_test SOURCES cluster_test.cpp LIBRARIES shardsim::sim)
