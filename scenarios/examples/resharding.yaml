format: 1
about: A checkpoint goes from 2048 ranks to 3 and back, with its weights and optimizer state.
topology: {dp: 2048, ranks_per_node: 16}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    zero_hpz_partition_size: 16
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [70, 61], bias: [32], gain: []}}
    - {name: b, params: {weight: [2049]}, dtype: fp32}
    - {name: c, params: {weight: [9]}, frozen: true}
program:
  - train: 1
  - save: large
  - restart: {dp: 3}
  - train: 2
  - save: small
  - restart: {dp: 2048, hpz: 16}
  - train: 1
