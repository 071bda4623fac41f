shardsim_layer(python
  SOURCES
    deepspeed_job.cpp equivalent_job.cpp fork_server.cpp framework_executor.cpp framework_run.cpp
    fsdp2_job.cpp launch.cpp launcher.cpp layout.cpp messages.cpp python_job.cpp quantizer.cpp rank_groups.cpp
    real_ranks.cpp relay.cpp script_restart.cpp script_saves.cpp script_target.cpp
    step_gradients.cpp
  LAYERS harness process)
shardsim_test(python_test SOURCES real_ranks_test.cpp LIBRARIES shardsim::python)

if(SHARDSIM_TESTS AND NOT SHARDSIM_TORCH_HAS_CUDA)
  add_library(torch_gpu_double MODULE gpu_double/device.cpp)
  shardsim_compile_options(torch_gpu_double)
  target_compile_options(torch_gpu_double PRIVATE -O0)
  target_link_libraries(torch_gpu_double PRIVATE LibTorch::LibTorch)
  set_target_properties(torch_gpu_double PROPERTIES
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
