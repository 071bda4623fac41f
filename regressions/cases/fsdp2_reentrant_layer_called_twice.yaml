format: 1
about: |
  A unit that two reentrant checkpoints call has only the gradient of one of them reduced, and stays
  gathered. Nothing is raised.
framework: fsdp2
dp: 2
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, module: Linear, repeat: 2}, {name: head, module: Linear}]
  recompute: true
  reentrant: true
operations: [{train: 1}]
torch:
  - fails: [2.13.0]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["reentrant"]
