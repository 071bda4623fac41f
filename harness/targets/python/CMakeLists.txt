shardsim_layer(python
  SOURCES
    deepspeed_job.cpp equivalent_job.cpp fork_server.cpp framework_executor.cpp framework_run.cpp
    fsdp2_job.cpp launch.cpp layout.cpp messages.cpp python_job.cpp quantizer.cpp rank_groups.cpp
    real_ranks.cpp relay.cpp script_restart.cpp script_saves.cpp script_target.cpp
    step_gradients.cpp
  LAYERS harness process)
shardsim_test(python_test SOURCES real_ranks_test.cpp LIBRARIES shardsim::python)
