format: 1
about: |
  Reentrant checkpointing fires gradient hooks in several rounds. DeepSpeed ended the step with
  parameters still queued in a bucket, and a later step found no gradient. Here one weight is used
  in three recomputed blocks.
  https://github.com/deepspeedai/DeepSpeed/pull/7780
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  recompute: true
  layers:
    - {name: a, params: {weight: [4, 4]}, repeat: 2}
    - {name: b, params: {weight: a.weight, bias: [3]}}
program:
  - train: 3
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
