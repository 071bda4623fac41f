format: 1
about: |
  Without gradient sync and with a reduce_dtype, the end of a backward pass reads the gathered
  parameters of every unit, also of one that has never run.
framework: fsdp2
dp: 2
config: {gradient_accumulation_steps: 2, bf16: {enabled: true}, communication_data_type: fp32}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: a, module: Linear, when: {steps: [1]}}, {name: head, module: Linear}]}
loop: {no_sync: all}
operations: [{train: 1}]
torch:
  - fails: [2.13.0]
    cause: "error: AttributeError in train: # object has no attribute # at job.py:train"
    needs: ["a layer that does not always run", "accumulation"]
