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
deepspeed:
  - passes: [0.16.4, 0.17.6]
  - fails: [0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: AssertionError in __reduce_and_partition_ipg_grads at deepspeed/runtime/zero/stage3.py:__reduce_and_partition_ipg_grads"
    needs: ["a leaf", "a repeated layer"]
