format: 1
about: New tokens, DoRA on a bf16 base, a restart on fewer ranks, and a merged export.
topology: {dp: 12, ranks_per_node: 4}
config:
  bf16: {enabled: true}
  scheduler: {type: WarmupCosineLR, params: {warmup_num_steps: 2, total_num_steps: 6}}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 4
model:
  kind: causal_lm
  sharded_init: true
  recompute: true
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: true}
program:
  - resize_embeddings: 27
  - add_lora: {r: 4, use_dora: true, lora_dropout: 0.1, modules_to_save: [embed_tokens]}
  - train: 3
  - save: a
  - restart: {dp: 8}
  - train: 3
  - export: adapter
  - merge_lora: {}
  - evaluate: 1
  - export: merged
