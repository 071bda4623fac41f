format: 1
about: |
  DeepSpeed takes a reduce_bucket_size of 0, and divides by it.
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, reduce_bucket_size: 0}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [2]}}
program:
  - train: 1
