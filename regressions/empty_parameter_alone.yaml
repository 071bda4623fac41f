format: 1
about: |
  A module's only parameter has no elements. DeepSpeed sees nothing to gather, and then asserts
  that it has been gathered.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [2]}}
    - {name: middle, params: {weight: [0]}}
    - {name: last, params: {weight: [2]}}
program:
  - train: 1
