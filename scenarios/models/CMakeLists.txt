shardsim_layer(models
  SOURCES
    fused/attention.cpp fused/linear.cpp fused/probe.cpp fused/probe_arithmetic.cpp
    fused/rms_norm.cpp
    buffer_spec.cpp buffers.cpp
    causal_lm.cpp causal_lm_spec.cpp change.cpp determinism.cpp hugging_face.cpp layer.cpp
    lora_config.cpp lora_spec.cpp model.cpp model_spec.cpp peft_folder.cpp probe.cpp
    probe_passes.cpp probe_spec.cpp rope.cpp structure.cpp surgery.cpp
  LAYERS engine formats)
shardsim_test(models_test SOURCES fused/operators_test.cpp LIBRARIES shardsim::models)
