format: 1
about: |
  The files of an optimizer's state on NVMe are named by parameter numbers, which go on counting
  within a process. A second engine looks for other names, and silently keeps its own masters after
  a load.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, offload_optimizer: {device: nvme, nvme_path: nvme}}}
optimizer: {type: AdamW, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}, {save: a}, {restart: {}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "resume: the load did not restore what was saved"
    needs: ["NVMe", "restart"]
