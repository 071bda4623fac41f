shardsim_layer(scenarios
  SOURCES
    accelerate_config.cpp dataset.cpp deepspeed_config.cpp deepspeed_numerics.cpp
    deepspeed_writer.cpp faults.cpp program.cpp scenario.cpp settings.cpp
  LAYERS models sim)
shardsim_test(scenarios_test SOURCES scenario_test.cpp LIBRARIES shardsim::scenarios)
