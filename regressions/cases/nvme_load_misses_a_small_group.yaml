format: 1
about: |
  With the optimizer on NVMe, a load copies back the swapped files, and skips the rest of the
  optimizer's checkpoint. A group whose shard is too small to be swapped (under 1 MiB, as that of
  the biases and norms often is) silently keeps the masters that it had.
framework: deepspeed
dp: 4
config: {zero_optimization: {stage: 3, offload_optimizer: {device: nvme, nvme_path: nvme}}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
groups: 2
operations: [{train: 1}, {save: a}, {train: 1}, {load: {}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "resume: the load did not restore what was saved"
    needs: ["NVMe", "save"]
