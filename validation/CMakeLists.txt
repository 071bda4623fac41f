shardsim_layer(validation
  SOURCES
    comparison.cpp conductor.cpp heartbeat.cpp lockstep.cpp protocol.cpp remote_disk.cpp server.cpp
    session.cpp transcript.cpp
  LAYERS scenarios mpi)
shardsim_test(validation_test SOURCES lockstep_test.cpp LIBRARIES shardsim::validation)
add_subdirectory(gpus)
if(SHARDSIM_TESTS)
  shardsim_program(mpi_step_bench
    SOURCES mpi_step_bench.cpp LIBRARIES shardsim::scenarios shardsim::mpi)
endif()
