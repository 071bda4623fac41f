format: 1
about: |
  DeepSpeed reduces a leaf's gradients in a hook that waits for the gradients of its inputs. If
  those need none, the hook fires before the leaf's backward pass.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: leaf, leaf: true, params: {weight: [2]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6]
    cause: "error: RuntimeError in forward_post_hook: A module cannot be set as a leaf mo at deepspeed/runtime/zero/stage3.py:forward_post_hook"
    needs: ["a leaf"]
  - fails: [0.18.0]
    cause: "error: RuntimeError in backward: The size of tensor a # at deepspeed/runtime/fp16/loss_scaler.py:backward"
    needs: ["a leaf"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: RuntimeError in backward: The size of tensor a # at deepspeed/runtime/engine.py:backward"
    needs: ["a leaf"]
