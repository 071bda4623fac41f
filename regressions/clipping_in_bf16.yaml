format: 1
about: |
  DeepSpeed clipped in the branch that unscales gradients. When that became fp16's alone, bf16 was
  silently no longer clipped.
  https://github.com/deepspeedai/DeepSpeed/pull/3790
topology: {dp: 2}
config:
  bf16: {enabled: true}
  gradient_clipping: 0.001
  optimizer: {type: SGD, params: {lr: 0.5}}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [4, 4]}}
program:
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
