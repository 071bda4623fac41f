format: 1
about: The bug of leaf_comes_first.yaml, as it shows for a scalar.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: leaf, leaf: true, params: {weight: []}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6]
    cause: "error: RuntimeError in forward_post_hook: A module cannot be set as a leaf mo at deepspeed/runtime/zero/stage3.py:forward_post_hook"
    needs: ["a leaf", "a scalar"]
  - fails: [0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: RuntimeError in __reduce_and_partition_ipg_grads: # != # Cannot reduce at deepspeed/runtime/zero/stage3.py:__reduce_and_partition_ipg_grads"
    needs: ["a leaf"]
