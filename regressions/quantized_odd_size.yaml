format: 1
about: |
  DeepSpeed's qwZ refuses a shard whose length is not a multiple of 8, and does not pad it.
topology: {dp: 2}
config:
  fp16: {enabled: true, loss_scale: 1}
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [6]}}
program:
  - train: 1
