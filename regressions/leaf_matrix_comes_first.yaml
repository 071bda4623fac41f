format: 1
about: The bug of leaf_comes_first.yaml, as it shows for a matrix of one column.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: leaf, leaf: true, params: {weight: [2, 1]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6]
    cause: "error: RuntimeError in forward_post_hook: A module cannot be set as a leaf mo at deepspeed/runtime/zero/stage3.py:forward_post_hook"
    needs: ["a leaf"]
  - fails: [0.18.0]
    cause: "error: RuntimeError in backward: output with shape # doesn't match the broadc at deepspeed/runtime/fp16/loss_scaler.py:backward"
    needs: ["a leaf"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: RuntimeError in backward: output with shape # doesn't match the broadc at deepspeed/runtime/engine.py:backward"
    needs: ["a leaf"]
