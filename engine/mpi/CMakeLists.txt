shardsim_layer(mpi
  SOURCES blame.cpp meetings.cpp mpi_communicator.cpp mpi_platform.cpp world.cpp
  LAYERS engine
  PRIVATE MPI::MPI_CXX)
