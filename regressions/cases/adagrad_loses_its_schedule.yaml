format: 1
about: |
  ZeRO builds PyTorch's Adagrad a second time, while the scheduler keeps the first. The two share
  their groups until a load replaces them. From then on the rate silently stays as it was saved.
framework: deepspeed
dp: 2
config: {optimizer: {type: Adagrad, params: {lr: 0.01}}, zero_optimization: {stage: 2}}
model: {layers: [{name: head, module: Linear}]}
scheduler: StepLR
operations: [{train: 1}, {save: a}, {restart: {}}, {train: 3}]
deepspeed:
  - fails: [0.20.4]
    cause: "update: a learning rate is not the schedule's"
    needs: ["Adagrad", "save", "scheduler"]
