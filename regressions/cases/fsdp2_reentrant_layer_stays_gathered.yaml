format: 1
about: |
  As fsdp2_reentrant_layer_called_twice. The unit is not resharded, so the next step silently uses
  the weights from before the update.
framework: fsdp2
dp: 2
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: c, repeat: 2}, {name: head, module: Linear}]
  recompute: true
  reentrant: true
fsdp2: {units: grouped}
operations: [{train: 2}]
