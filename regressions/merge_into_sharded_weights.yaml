format: 1
about: |
  PEFT added an adapter to a base weight that was sharded at the time, and had shape [0].
  https://github.com/huggingface/peft/issues/297
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 2
model:
  kind: causal_lm
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: false}
program:
  - add_lora: {r: 2, init_lora_weights: false}
  - train: 1
  - merge_lora: {}
  - evaluate: 1
  - export: model
