format: 1
about: |
  When it gathers one parameter alone, DeepSpeed cuts the padding off before it dequantizes, so the
  blocks are no longer those that were quantized.
topology: {dp: 2}
config:
  fp16: {enabled: true, loss_scale: 1}
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [15]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "error: RuntimeError in dequantize: the CUDA kernel needs groups of a multiple"
  - passes: [0.20.3]
