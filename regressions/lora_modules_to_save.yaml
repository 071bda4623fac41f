format: 1
about: |
  PEFT's wrapper passes unknown attributes on to its child. DeepSpeed keeps its bookkeeping in
  attributes, so it took the wrapper for a module that it had already set up, and then missed a
  counter. The head here is also tied to the embedding.
  https://github.com/deepspeedai/DeepSpeed/issues/7615
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: causal_lm
  config: {model_type: qwen3, vocab_size: 50, hidden_size: 16, intermediate_size: 32, num_hidden_layers: 1, num_attention_heads: 2, num_key_value_heads: 1, head_dim: 8, tie_word_embeddings: true}
program:
  - add_lora: {r: 4, lora_alpha: 16, target_modules: [q_proj, k_proj, v_proj, o_proj], modules_to_save: [lm_head]}
  - train: 3
hazard:
  when: module_to_save
  effect: AttributeError in the first forward pass through a module to save
deepspeed:
  - passes: [0.16.4, 0.19.4, 0.19.5, 0.20.4]
  - fails: [0.17.6, 0.18.0]
    cause: "error: AttributeError in forward: # object has no attribute # at deepspeed/runtime/zero/parameter_offload.py:forward"
    needs: ["a frozen parameter", "a language model", "add_lora"]
