format: 1
about: |
  With the optimizer on the host, DeepSpeed could overwrite the accumulated gradient where it should
  have added to it, so only the last backward pass counted.
  https://github.com/deepspeedai/DeepSpeed/pull/7981
topology: {dp: 2}
config:
  gradient_accumulation_steps: 3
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
