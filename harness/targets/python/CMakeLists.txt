shardsim_layer(python
  SOURCES
    channel.cpp deepspeed_job.cpp deepspeed_run.cpp deepspeed_target.cpp fork_server.cpp process_job.cpp
    quantizer.cpp real_ranks.cpp relay.cpp resources.cpp script_audit.cpp script_engine.cpp
    script_job.cpp script_report.cpp script_resume.cpp script_run.cpp script_stretch.cpp
    messages.cpp
  LAYERS harness)
shardsim_test(python_test SOURCES real_ranks_test.cpp LIBRARIES shardsim::python)
