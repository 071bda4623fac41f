format: 1
about: |
  DeepSpeed reduces a leaf's gradients after each call, and a bucket then holds a parameter twice.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [2]}}
    - {name: leaf, leaf: true, repeat: 2, params: {weight: [2]}}
program:
  - train: 1
