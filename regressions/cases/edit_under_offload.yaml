format: 1
about: |
  The bug of edit_in_16_bits.yaml. Offloaded masters are copies in fp32 too.
framework: deepspeed
dp: 1
config: {zero_optimization: {stage: 3, offload_optimizer: {device: cpu}}}
optimizer: {type: SGD, params: {lr: 0.01}}
model: {layers: [{name: head, module: Linear}]}
operations: [{edit: {fill: 0.25}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "surgery: an edit did not reach the master weights, so the next step undoes it"
    needs: ["edit", "offload_optimizer"]
