format: 1
about: |
  Leaving a read-only GatheredParameters did not shard the weights again, so visiting each layer in
  turn gathered the whole model. Starting DoRA reads every linear layer in a scope, and an edit
  opens one more.
  https://github.com/deepspeedai/DeepSpeed/pull/2665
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
  - add_lora: {r: 2, use_dora: true, target_modules: all-linear}
  - edit: {parameter: lm_head.weight, fill: 0.1}
  - train: 1
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
