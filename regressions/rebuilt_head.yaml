format: 1
about: |
  A user grew the vocabulary and copied the old head into a new module. The sharded weight read as
  shape [0], and once that was worked around, the new module lacked the hooks that LoRA training
  needed.
  https://github.com/huggingface/transformers/issues/41959
topology: {dp: 2}
config:
  bf16: {enabled: true}
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: causal_lm
  sharded_init: true
  config: {model_type: llama, vocab_size: 50, hidden_size: 16, intermediate_size: 32, num_hidden_layers: 1, num_attention_heads: 2, tie_word_embeddings: false}
program:
  - resize_embeddings: 53
  - rebuild_head: {}
  - add_lora: {r: 8, lora_alpha: 16, target_modules: [q_proj, v_proj], modules_to_save: [lm_head]}
  - train: 3
hazard:
  when: lora && sharded_init && trainable && dtype != "fp32"
  effect: under zero.Init, an error if 16-bit parameters train beside fp32 adapters
deepspeed:
  - passes: [0.16.4, 0.20.4]
  - fails: [0.17.6, 0.18.0]
    cause: "error: AttributeError in forward: # object has no attribute # at deepspeed/runtime/zero/parameter_offload.py:forward"
    needs: ["a frozen parameter", "a language model", "add_lora"]
  - fails: [0.19.4, 0.19.5]
    cause: "error: AssertionError in defragment at deepspeed/runtime/zero/utils.py:defragment"
    needs: ["16 bits", "a frozen parameter", "a language model", "add_lora", "sharded_init"]
