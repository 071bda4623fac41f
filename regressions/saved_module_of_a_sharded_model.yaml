format: 1
about: |
  PEFT copied a module in modules_to_save while it was sharded, and so trained a copy with no
  elements.
  https://github.com/huggingface/peft/pull/1450
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: causal_lm
  sharded_init: true
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: false}
program:
  - add_lora: {r: 2, modules_to_save: [lm_head, input_layernorm]}
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.19.4, 0.19.5, 0.20.4]
  - fails: [0.17.6, 0.18.0]
    cause: "error: AttributeError in forward: # object has no attribute # at deepspeed/runtime/zero/parameter_offload.py:forward"
    needs: ["a frozen parameter", "a language model", "add_lora"]
