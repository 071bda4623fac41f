format: 1
about: |
  transformers ran the initialiser of a new head on sharded placeholders, where it did nothing, so
  the head kept arbitrary values.
  https://github.com/huggingface/transformers/issues/28244
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: causal_lm
  sharded_init: true
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: true}
program:
  - rebuild_head: {}
  - edit: {parameter: lm_head.weight, fill: 0.02}
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
