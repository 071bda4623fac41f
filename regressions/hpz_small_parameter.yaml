format: 1
about: |
  At 2048 ranks, 32 elements are padded to 2048, so the last secondary shard of a group of 16 begins
  at element 1920. DeepSpeed sliced the parameter there, far past its end, and raised IndexError.
  https://github.com/deepspeedai/DeepSpeed/issues/6659
  https://github.com/deepspeedai/DeepSpeed/pull/8210
topology: {dp: 2048, ranks_per_node: 16}
config:
  zero_optimization: {stage: 3, zero_hpz_partition_size: 16, stage3_param_persistence_threshold: 0, stage3_max_reuse_distance: 0}
model:
  kind: probe
  layers:
    - {name: norm, params: {weight: [32]}}
program:
  - train: 2
hazard:
  when: (hpz - 1) * secondary_numel > numel
  effect: IndexError at the start, because a secondary shard begins past the parameter's end
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4]
    cause: "error: IndexError in _partition_param_sec: start out of range # at deepspeed/runtime/zero/partition_parameters.py:_partition_param_sec"
    needs: ["hpZ", "several ranks"]
