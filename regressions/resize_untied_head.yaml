format: 1
about: |
  transformers read the new vocabulary's size from the sharded embedding, got 0, and gave the untied
  head that many rows.
  https://github.com/huggingface/transformers/pull/26024
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: causal_lm
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: false}
program:
  - train: 1
  - resize_embeddings: 29
  - train: 2
  - export: model
