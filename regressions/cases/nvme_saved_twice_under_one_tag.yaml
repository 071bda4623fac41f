format: 1
about: |
  A save copies the optimizer's files from NVMe into a folder that must not exist yet. So a second
  save under one tag raises an error, after it has replaced the checkpoint's other files.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, offload_optimizer: {device: nvme, nvme_path: nvme}}}
optimizer: {type: Adam, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}, {save: a}, {save: a}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: FileExistsError in _copytree: [Errno # File exists: # at shutil.py:_copytree"
    needs: ["NVMe", "save"]
