format: 1
about: |
  The first module is a leaf, and only rank 0 uses its trainable part. No other rank has a backward
  pass through it, so DeepSpeed gathers it there on rank 0 alone.
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: leaf, leaf: true, layers: [{name: expert, params: {weight: [2]}, when: {ranks: [0]}}]}
    - {name: last, params: {weight: [4]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6]
    cause: "error: RuntimeError in forward_post_hook: A module cannot be set as a leaf mo at deepspeed/runtime/zero/stage3.py:forward_post_hook"
    needs: ["a leaf"]
  - fails: [0.18.0]
    cause: "collectives: no rank can run"
    needs: ["a layer that does not always run", "a leaf", "several ranks"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "collectives: the members of a group started different collectives"
    needs: ["a layer that does not always run", "a leaf", "several ranks"]
