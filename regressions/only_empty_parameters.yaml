format: 1
about: |
  No trainable parameter has an element, and DeepSpeed looks for the first one that does.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [0]}}
program:
  - train: 1
