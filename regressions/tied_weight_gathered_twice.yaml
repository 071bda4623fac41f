format: 1
about: |
  GatheredParameters used its list as given, so a tied weight that was named twice was gathered
  twice, and the two raced. Here one is resized, and edited under each of its names.
  https://github.com/deepspeedai/DeepSpeed/pull/3819
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: causal_lm
  config: {model_type: llama, vocab_size: 23, hidden_size: 8, intermediate_size: 12,
           num_hidden_layers: 2, num_attention_heads: 2, tie_word_embeddings: true}
program:
  - resize_embeddings: 25
  - edit: {parameter: lm_head.weight, fill: 0.5, rank: 1}
  - train: 1
  - edit: {parameter: model.embed_tokens.weight, fill: 0.25}
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "surgery: an edit did not reach the master weights, so the next step undoes it"
    needs: ["a language model", "edit"]
  - passes: [0.20.4]
