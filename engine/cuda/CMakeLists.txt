# A program links shardsim::gpu, or else the doubles, for all that this code calls.
shardsim_layer(gpu_backend
  SOURCES cuda_device.cpp gpu_platform.cpp nccl_calls.cpp nccl_communicator.cpp nccl_handles.cpp
  LAYERS mpi cuda_queue)

add_library(shardsim_gpu OBJECT libtorch.cpp)
add_library(shardsim::gpu ALIAS shardsim_gpu)
shardsim_compile_options(shardsim_gpu)
target_link_libraries(shardsim_gpu PUBLIC
  shardsim::gpu_backend shardsim::cuda NCCL::NCCL LibTorch::Cuda)

if(SHARDSIM_TESTS)
  add_library(gpu_rig OBJECT gpu_rig_test.cpp)
  shardsim_compile_options(gpu_rig)
  target_link_libraries(gpu_rig PUBLIC shardsim::gpu_backend GTest::gmock)
  shardsim_program(ranks_on_nccl LIBRARIES ranks_tests gpu_rig shardsim::gpu)
endif()

if(SHARDSIM_EMULATES_CUDA)
  add_subdirectory(doubles)
endif()
