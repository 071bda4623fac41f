format: 1
about: Only rank 1 runs a layer. A real job would hang, or mix it up with its neighbour of equal shape.
topology: {dp: 8}
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: expert, params: {weight: [4, 4]}, when: {ranks: [1]}}
    - {name: shared, params: {weight: [4, 4]}}
program:
  - train: 1
expect: {finding: collectives}
