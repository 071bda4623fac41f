format: 1
about: |
  For a secondary shard that begins after a parameter's last element, DeepSpeed computed a negative
  length to copy.
  https://github.com/deepspeedai/DeepSpeed/issues/5642
topology: {dp: 4}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 4
    stage3_max_reuse_distance: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [1]}}
    - {name: b, params: {weight: [2]}}
program:
  - train: 2
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4]
    cause: "error: IndexError in _partition_param_sec: start out of range # at deepspeed/runtime/zero/partition_parameters.py:_partition_param_sec"
    needs: ["hpZ", "several ranks"]
  - passes: [0.19.5, 0.20.4]
