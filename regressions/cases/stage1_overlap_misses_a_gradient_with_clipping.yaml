format: 1
about: |
  As stage1_overlap_misses_a_gradient. The norm is then wrong, so clipping spoils every other
  gradient too.
framework: deepspeed
dp: 2
config:
  gradient_accumulation_steps: 2
  gradient_clipping: 0.01
  zero_optimization: {stage: 1, overlap_comm: true}
optimizer: {type: SGD, params: {lr: 0.01}}
model:
  layers: [{name: a, module: Linear, when: {micro_batches: [0]}}, {name: head, module: Linear}]
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["a layer that does not always run", "accumulation", "clipping", "overlap_comm", "stage 1"]
