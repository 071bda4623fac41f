format: 1
about: |
  A sub-group whose 16-bit shards are all on NVMe has no flat buffer in memory, and a load writes to
  that buffer.
framework: deepspeed
dp: 1
config:
  zero_optimization: {stage: 3, offload_param: {device: nvme, nvme_path: nvme, max_in_cpu: 0}}
model: {layers: [{name: a, params: {v: [2]}}]}
operations: [{save: a}, {restart: {}}]
optimizer: {type: SGD, params: {lr: 0.01}}
deepspeed:
  - fails: [0.20.4]
    cause: "error: AttributeError in _rigid_load_state_dict: # object has no attribute # at deepspeed/runtime/zero/stage3.py:_rigid_load_state_dict"
    needs: ["NVMe", "offload_param", "save"]
