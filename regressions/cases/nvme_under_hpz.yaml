format: 1
about: |
  A secondary shard is allocated on the device to which parameters are offloaded, and nvme is none
  of PyTorch's.
framework: deepspeed
dp: 2
config:
  zero_optimization:
    stage: 3
    zero_hpz_partition_size: 2
    offload_param: {device: nvme, nvme_path: nvme, buffer_size: 64}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in _partition_param_sec: Expected one of cpu, cuda, ipu,  at deepspeed/runtime/zero/partition_parameters.py:_partition_param_sec"
    needs: ["NVMe", "hpZ"]
