format: 1
about: |
  PyTorch's Adagrad makes its state when it is built, for masters that are then swapped out and so
  have no elements.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, offload_optimizer: {device: nvme, nvme_path: nvme}}}
optimizer: {type: Adagrad, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 2}]
deepspeed:
  - fails: [0.20.4]
    cause: "error: RuntimeError in step_with_gradscaler: The size of tensor a # at job.py:train"
    needs: ["Adagrad", "NVMe"]
