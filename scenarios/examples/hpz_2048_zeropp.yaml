format: 1
about: The headline run with all of ZeRO++, in bf16.
topology: {dp: 2048, ranks_per_node: 16}
config:
  bf16: {enabled: true}
  optimizer: {type: AdamW, params: {lr: 0.01}}
  zero_optimization:
    stage: 3
    zero_hpz_partition_size: 16
    zero_quantized_weights: true
    zero_quantized_gradients: true
    stage3_param_persistence_threshold: 0
    stage3_max_reuse_distance: 0
model:
  kind: causal_lm
  config: {model_type: llama, vocab_size: 64, hidden_size: 16, intermediate_size: 32, num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: false}
data: {sequence_length: 8}
program:
  - train: 3
