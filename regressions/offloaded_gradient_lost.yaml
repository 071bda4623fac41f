format: 1
about: |
  With an offloaded optimizer, DeepSpeed copies a gradient to the host when the last micro-batch
  adds to it. A layer that only earlier ones used loses its gradient.
topology: {dp: 2}
config:
  gradient_accumulation_steps: 2
  zero_optimization: {stage: 3, offload_optimizer: {device: cpu}}
model:
  kind: probe
  layers:
    - {name: always, params: {weight: [2]}}
    - {name: early, params: {weight: [2]}, when: {micro_batches: [0]}}
program:
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "gradients: the gradient is wrong, of a parameter that the last micro-batch did no"
    needs: ["a layer that does not always run", "accumulation", "offload_optimizer"]
  - passes: [0.20.4]
