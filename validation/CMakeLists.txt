shardsim_layer(validation
  SOURCES
    comparison.cpp conductor.cpp heartbeat.cpp lockstep.cpp protocol.cpp remote_disk.cpp server.cpp
    session.cpp transcript.cpp
  LAYERS scenarios mpi)
add_library(shardsim_gpus OBJECT gpus_absent.cpp)
target_compile_definitions(shardsim_gpus PRIVATE SHARDSIM_GPU_LACKS="CUDA")
target_link_libraries(shardsim_gpus PUBLIC shardsim::validation)
