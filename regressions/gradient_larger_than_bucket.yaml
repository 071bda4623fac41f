format: 1
about: |
  DeepSpeed looked for every queued gradient in the flat bucket, though one that is too large for it
  is never put there. The same path left the padding of uneven shards unwritten.
  https://github.com/deepspeedai/DeepSpeed/pull/3832
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    reduce_bucket_size: 10
model:
  kind: probe
  layers:
    - {name: small, params: {weight: [3]}}
    - {name: large, params: {weight: [7, 5]}}
    - {name: last, params: {weight: [5]}}
program:
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
