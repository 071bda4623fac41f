shardsim_register(
  KIND operation TYPE OperationKind HEADER scenarios/operation_kind.h FOLDER operations NAMES
  train
  evaluate
  export
  save
  restart
  edit
  freeze
  unfreeze
  resize_embeddings
  rebuild_head
  add_lora
  merge_lora)
shardsim_layer(scenarios
  SOURCES
    accelerate_config.cpp argument.cpp dataset.cpp deepspeed_config.cpp deepspeed_numerics.cpp
    deepspeed_writer.cpp faults.cpp program.cpp scenario.cpp settings.cpp ${registered}
  LAYERS models sim)
shardsim_test(scenarios_test SOURCES scenario_test.cpp LIBRARIES shardsim::scenarios)
