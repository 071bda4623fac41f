format: 1
about: The bug of leaf_called_twice.yaml, as it shows when the leaf also comes first.
topology: {dp: 1}
model:
  kind: probe
  layers:
    - {name: leaf, leaf: true, repeat: 2, layers: [{name: inner, params: {weight: [2]}}]}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6]
    cause: "error: RuntimeError in forward_post_hook: A module cannot be set as a leaf mo at deepspeed/runtime/zero/stage3.py:forward_post_hook"
    needs: ["a leaf"]
  - fails: [0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: AttributeError in __add_grad_to_ipg_bucket: # object has no attribute  at deepspeed/runtime/zero/stage3.py:__add_grad_to_ipg_bucket"
    needs: ["a leaf", "a repeated layer"]
