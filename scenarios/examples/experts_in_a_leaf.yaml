format: 1
about: Ranks run different experts. That is sound, because the block around them is a leaf.
topology: {dp: 8}
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - name: moe
      leaf: true
      params: {router: [3, 4]}
      layers:
        - {name: expert0, params: {weight: [4, 4]}, when: {ranks: [0, 2, 3]}}
        - {name: expert1, params: {weight: [4, 4]}, when: {ranks: [1]}}
        - {name: expert2, params: {weight: [4, 4]}, when: {ranks: []}}
    - {name: head, params: {weight: [4]}}
program:
  - train: 3
