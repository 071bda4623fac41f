format: 1
about: |
  A second forward pass without gradients drove DeepSpeed's count of live parameters below zero.
  From then on the budget held nothing back, and the job ran out of memory.
  https://github.com/deepspeedai/DeepSpeed/pull/6726
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    stage3_max_live_parameters: 20
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [16]}}
    - {name: b, params: {weight: [16]}}
    - {name: c, params: {weight: [16]}}
    - {name: d, params: {weight: [16]}}
    - {name: e, params: {weight: [16]}}
program:
  - train: 2
  - evaluate: 2
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
