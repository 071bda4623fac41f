format: 1
about: |
  FSDP2 built a reduction from the parameters that had a gradient on that rank, so its length
  differed between ranks and they hung.
  https://github.com/pytorch/pytorch/issues/158719
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - name: group
      leaf: true
      params: {weight: [4, 4]}
      layers:
        - {name: optional, params: {weight: [5]}, when: {ranks: [0]}}
program:
  - train: 2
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
