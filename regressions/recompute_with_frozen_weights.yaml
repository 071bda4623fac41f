format: 1
about: |
  Activation checkpointing held on to a frozen norm weight itself. DeepSpeed emptied that tensor
  during the recomputation, so it came back with shape [0].
  https://github.com/huggingface/transformers/issues/47254
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    stage3_max_reuse_distance: 0
model:
  kind: causal_lm
  recompute: true
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: false}
program:
  - add_lora: {r: 2, lora_dropout: 0.1}
  - train: 3
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "error: CheckpointError in backward: # Recomputed values for the following ten"
    needs: ["a frozen parameter", "a language model", "add_lora", "recompute"]
  - passes: [0.19.4, 0.19.5, 0.20.4]
