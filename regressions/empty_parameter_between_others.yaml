format: 1
about: |
  With an empty parameter between two others, DeepSpeed took its empty range to overlap a shard, and
  asserted while it set up the master weights.
  https://github.com/deepspeedai/DeepSpeed/issues/8297
topology: {dp: 2}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {first: [8], empty: [0], last: [24]}}
program:
  - train: 2
  - save: a
  - restart: {}
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: ValueError in wait: # expected a non-empty list of Tensors at deepspeed/runtime/zero/partition_parameters.py:wait"
    needs: ["an empty parameter", "several ranks"]
