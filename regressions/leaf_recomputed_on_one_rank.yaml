format: 1
about: |
  The bug of leaf_backward_on_one_rank.yaml, in a later layer that is recomputed. Only the rank that
  used the leaf's parameter runs it again, and gathers it.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [2]}}
    - {name: leaf, leaf: true, layers: [{name: expert, params: {weight: [2]}, when: {ranks: [0]}}]}
  recompute: true
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "collectives: the ranks did not use the same parameters; code that differs by rank m"
    needs: ["a layer that does not always run", "a leaf", "recompute", "several ranks"]
