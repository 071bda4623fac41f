format: 1
about: |
  An engine that offloads parameters to NVMe first empties their folder, which is the same for every
  engine of a rank. A second engine thus deletes the weights of the first.
framework: deepspeed
dp: 1
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
    offload_param: {device: nvme, nvme_path: nvme, max_in_cpu: 0, buffer_size: 8192}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
second_model: trained
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: FileNotFoundError in synchronize_reads: AsyncIO cannot read # at deepspeed/runtime/swap_tensor/partitioned_param_swapper.py:synchronize_reads"
    needs: ["NVMe", "offload_param", "second_model"]
