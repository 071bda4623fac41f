shardsim_layer(bridge
  SOURCES
    channel.cpp deepspeed_job.cpp deepspeed_run.cpp deepspeed_target.cpp host.cpp process_job.cpp
    quantizer.cpp real_ranks.cpp relay.cpp resources.cpp script_audit.cpp script_engine.cpp
    script_job.cpp script_report.cpp script_resume.cpp script_run.cpp script_stretch.cpp
    testimony.cpp
  LAYERS scenarios)
shardsim_test(bridge_test SOURCES real_ranks_test.cpp LIBRARIES shardsim::bridge)

# Where the program looks for its files: ../share/shardsim, from its own folder.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/shardsim)
foreach(folder python regressions)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/shardsim/${folder}
    SYMBOLIC)
endforeach()
