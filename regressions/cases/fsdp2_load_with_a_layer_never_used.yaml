format: 1
about: |
  As fsdp2_resume_with_an_unused_layer, but into the optimizer that was saved. set_state_dict then
  misses the state.
framework: fsdp2
dp: 1
optimizer: {type: Adam, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear, when: {steps: [9]}}, {name: head, module: Linear}]}
operations: [{train: 1}, {save: a}, {load: {}}]
