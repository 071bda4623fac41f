format: 1
about: |
  With fp16_master_weights_and_grads, Adam's moments stay in fp32. A universal checkpoint's load
  silently casts them to fp16, in which a second moment below 3e-8 is zero.
framework: deepspeed
dp: 2
config:
  fp16: {enabled: true, loss_scale: 8, fp16_master_weights_and_grads: true}
  optimizer: {type: AdamW, params: {lr: 0.01}}
  zero_optimization: {stage: 2, offload_optimizer: {device: cpu}}
model: {layers: [{name: head, module: Linear}]}
operations: [{train: 1}, {save: a}, {universal_restart: {}}, {train: 1}]
deepspeed:
  - fails: [0.20.4]
    cause: "resume: the load did not restore what was saved"
    needs: ["masters in 16 bits", "universal_restart"]
