shardsim_layer(models
  SOURCES
    causal_lm.cpp causal_lm_spec.cpp hugging_face.cpp model.cpp model_spec.cpp probe.cpp
    probe_spec.cpp rope.cpp
  LAYERS engine formats)
