shardsim_layer(models
  SOURCES
    causal_lm.cpp causal_lm_spec.cpp change.cpp determinism.cpp hugging_face.cpp layer.cpp
    lora_config.cpp lora_spec.cpp model.cpp model_spec.cpp peft_folder.cpp plan.cpp probe.cpp
    probe_spec.cpp rope.cpp structure.cpp surgery.cpp
  LAYERS engine formats)
shardsim_test(models_test SOURCES model_test.cpp LIBRARIES shardsim::models shardsim::sim)
