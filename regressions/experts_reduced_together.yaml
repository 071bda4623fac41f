format: 1
about: |
  DeepSpeed gathered a leaf's experts together, but reduced each gradient when its own hook fired.
  Ranks that had chosen different experts started different reductions.
  https://github.com/deepspeedai/DeepSpeed/pull/5008
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    reduce_bucket_size: 1
model:
  kind: probe
  layers:
    - {name: router, params: {weight: [4]}}
    - name: experts
      leaf: true
      layers:
        - {name: one, params: {weight: [4, 4]}, when: {ranks: [0]}}
        - {name: two, params: {weight: [3, 3]}, when: {ranks: [1]}}
program:
  - train: 2
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
