format: 1
about: |
  As fsdp2_reentrant_layer_called_twice. The unit that stays gathered has plain gradients, which
  clipping cannot mix with the sharded ones.
framework: fsdp2
dp: 2
config: {gradient_clipping: 1.0}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, module: Linear, repeat: 2}, {name: head, module: Linear}]
  recompute: true
  reentrant: true
operations: [{train: 1}]
