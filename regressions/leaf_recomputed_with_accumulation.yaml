format: 1
about: |
  The bug of leaf_recomputed_on_one_rank.yaml, where the parameter is persistent and so needs no
  gather. The next micro-batch finds that the ranks have recorded different orders.
topology: {dp: 2}
config: {gradient_accumulation_steps: 2}
model:
  kind: probe
  layers:
    - {name: first, params: {weight: [2]}}
    - {name: leaf, leaf: true, layers: [{name: expert, params: {weight: [2]}, when: {ranks: [0]}}]}
  recompute: true
program:
  - train: 1
deepspeed:
  - fails: [0.16.4]
    cause: "collectives: the ranks did not use the same parameters; code that differs by rank m"
    needs: ["a layer that does not always run", "a leaf", "accumulation", "recompute", "several ranks"]
  - fails: [0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: RuntimeError in assert_lst_len_same_as_other_ranks: Detected a disagre at deepspeed/runtime/zero/utils.py:assert_lst_len_same_as_other_ranks"
    needs: ["a layer that does not always run", "a leaf", "accumulation", "recompute", "several ranks"]
