format: 1
about: |
  DeepSpeed split a fetch by type, and then gave each part the whole list, so parameters were
  gathered twice and in the wrong type.
  https://github.com/deepspeedai/DeepSpeed/pull/7462
topology: {dp: 2}
config:
  bf16: {enabled: true}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - name: block
      leaf: true
      layers:
        - {name: narrow, params: {weight: [4, 4]}}
        - {name: wide, params: {weight: [5]}, dtype: fp32}
program:
  - train: 3
