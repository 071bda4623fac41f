shardsim_register(KIND fault TYPE FaultKind HEADER sim/faults/fault.h FOLDER faults/kinds NAMES
  straggle
  nonfinite_gradient
  crash
  hang
  link_down
  out_of_memory
  disk_full
  io_error
  power_loss
  corrupt_file
  missing_file
  bit_flip
  skip_collective)
shardsim_layer(sim
  SOURCES
    cluster.cpp diagnosis.cpp disk.cpp endpoint.cpp exchange.cpp faults/faulty_platform.cpp
    faults/injector.cpp faults/trigger.cpp fiber.cpp journal.cpp network.cpp poison.cpp
    rank_memory.cpp scheduler.cpp stand_ins.cpp trace.cpp traffic.cpp ${registered}
  LAYERS platform
  PUBLIC Threads::Threads
  PRIVATE PkgConfig::xxhash)
shardsim_test(sim_test SOURCES cluster_test.cpp fiber_test.cpp LIBRARIES shardsim::sim)
