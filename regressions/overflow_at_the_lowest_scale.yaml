format: 1
about: |
  Once the loss scale had reached its minimum, DeepSpeed skipped every further step for ever, and
  said nothing. The job must stop with an error.
  https://github.com/deepspeedai/DeepSpeed/issues/1599
topology: {dp: 2}
config:
  fp16: {enabled: true, initial_scale_power: 32, min_loss_scale: 1073741824}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [4]}}
program:
  - train: 10
expect: {finding: error}
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
