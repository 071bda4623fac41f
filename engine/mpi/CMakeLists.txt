shardsim_layer(mpi
  SOURCES blame.cpp rendezvous.cpp mpi_communicator.cpp mpi_platform.cpp world.cpp
  LAYERS engine
  PRIVATE MPI::MPI_CXX)
# Its state has members of types from its own unnamed namespace.
set_property(SOURCE world.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

shardsim_test(blame_test SOURCES blame_test.cpp LIBRARIES shardsim::mpi)
if(SHARDSIM_TESTS)
  # ranks_test.py starts these programs under mpirun.
  add_library(ranks_tests OBJECT endpoint_test.cpp victim_test.cpp)
  shardsim_compile_options(ranks_tests)
  target_link_libraries(ranks_tests PUBLIC shardsim::mpi GTest::gmock)
  shardsim_program(ranks_on_mpi SOURCES host_rig_test.cpp LIBRARIES ranks_tests)
endif()
