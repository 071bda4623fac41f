format: 1
about: |
  The bug of stage1_overlap_misses_a_gradient.yaml, as Muon meets it.
framework: deepspeed
dp: 2
config:
  gradient_accumulation_steps: 2
  optimizer: {type: Muon, params: {lr: 0.01}}
  zero_optimization: {stage: 1, overlap_comm: true}
model:
  layers: [{name: a, module: Linear, when: {micro_batches: [0]}}, {name: head, module: Linear}]
operations: [{train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "gradients: on #Muon did not get the step's mean gradient"
    needs: ["DeepSpeed's Muon", "a layer that does not always run", "accumulation", "overlap_comm", "stage 1"]
