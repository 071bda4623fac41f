format: 1
about: |
  PEFT keeps adapters in fp32, and DeepSpeed does not convert a model that was built sharded. It
  takes the optimizer's type from them, and so trains an fp16 model with no loss scale.
topology: {dp: 2}
config:
  fp16: {enabled: true, initial_scale_power: 8}
model:
  kind: causal_lm
  sharded_init: true
  config:
    model_type: llama
    vocab_size: 6
    hidden_size: 4
    intermediate_size: 3
    num_hidden_layers: 1
    num_attention_heads: 2
program:
  - add_lora: {r: 1}
  - train: 1
hazard:
  when: lora && sharded_init && trainable && model_dtype == "fp16"
  unless: trainable && dtype != "fp32"
  effect: under zero.Init, fp32 adapters silently train without the loss scale
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.20.4]
  - fails: [0.19.4, 0.19.5]
    cause: "update: the configured loss scale is not in use"
    needs: ["16 bits", "a frozen parameter", "a language model", "add_lora", "fp16", "sharded_init"]
