format: 1
about: |
  DeepSpeed's quantizer read the bits of a bf16 weight as fp16. Here each shard is a multiple of 8
  elements long, so nothing is raised first.
  https://github.com/deepspeedai/DeepSpeed/issues/7775
topology: {dp: 2}
config:
  bf16: {enabled: true}
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [48]}}
program:
  - train: 1
hazard:
  when: qwz && dtype == "bf16"
  effect: qwZ silently reads bf16 weights as fp16
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "weights: on #a weight is further off than quantization can explain"
    needs: ["qwZ", "several ranks"]
  - passes: [0.20.4]
