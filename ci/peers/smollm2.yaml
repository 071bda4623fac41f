format: 1
about: The shapes of SmolLM2-135M, with random weights, for ci/compare.
topology: {dp: 2}
config:
  optimizer: {type: AdamW, params: {lr: 0.0001}}
  zero_optimization:
    stage: 3
    reduce_bucket_size: 331776  # These three are what Trainer makes of "auto".
    stage3_prefetch_bucket_size: 298598
    stage3_param_persistence_threshold: 5760
    stage3_max_reuse_distance: 0
model:
  kind: causal_lm
  config: {model_type: llama, vocab_size: 49152, hidden_size: 576, intermediate_size: 1536, num_hidden_layers: 30, num_attention_heads: 9, num_key_value_heads: 3, tie_word_embeddings: true}
data: {sequence_length: 128}
program:
  - train: 6
