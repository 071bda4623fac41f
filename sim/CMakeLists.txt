shardsim_layer(sim
  SOURCES
    cluster.cpp diagnosis.cpp disk.cpp endpoint.cpp exchange.cpp faults/faulty_platform.cpp
    faults/injector.cpp faults/trigger.cpp journal.cpp network.cpp poison.cpp rank_memory.cpp
    scheduler.cpp trace.cpp traffic.cpp
  LAYERS platform
  PUBLIC Threads::Threads
  PRIVATE PkgConfig::xxhash)
shardsim_test(sim_test SOURCES cluster_test.cpp LIBRARIES shardsim::sim)
