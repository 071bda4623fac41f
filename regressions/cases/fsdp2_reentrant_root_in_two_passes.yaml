format: 1
about: |
  As fsdp2_reentrant_layer_called_twice, where a step has two forward passes. A unit then seems not
  to have been used.
framework: fsdp2
dp: 2
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers:
    - {name: a, params: {w: [3]}}
    - {name: b, reads: [a.w]}
    - {name: c, repeat: 2}
    - {name: head, module: Linear}
  recompute: true
  reentrant: true
loop: {two_passes: true}
operations: [{train: 1}]
