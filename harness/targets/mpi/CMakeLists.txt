shardsim_layer(validation
  SOURCES
    comparison.cpp controller.cpp heartbeat.cpp lockstep.cpp protocol.cpp remote_disk.cpp server.cpp
    session.cpp transcript.cpp
  LAYERS harness mpi)
add_subdirectory(gpus)
shardsim_test(validation_test
  SOURCES lockstep_test.cpp LIBRARIES shardsim::validation ${SHARDSIM_GPUS})
if(SHARDSIM_TESTS)
  shardsim_program(mpi_step_bench
    SOURCES mpi_step_bench.cpp LIBRARIES shardsim::harness shardsim::mpi)
endif()
