format: 1
about: |
  With overlap_comm, stage 1 reduces a gradient from its hook in the last micro-batch. One that only
  earlier micro-batches made is never reduced, so each rank silently applies its own.
framework: deepspeed
dp: 2
config: {gradient_accumulation_steps: 2, zero_optimization: {stage: 1, overlap_comm: true}}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, module: Linear, when: {micro_batches: [0]}}, {name: head, module: Linear}]
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: the gradient is wrong, of a parameter that the last micro-batch did no"
    needs: ["a layer that does not always run", "accumulation", "overlap_comm", "stage 1"]
