format: 1
about: |
  DeepSpeed hands its quantizer weights of any type, and the kernel reads them as fp16.
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, zero_quantized_weights: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [48]}}
program:
  - train: 1
hazard:
  when: qwz && dtype == "fp32"
  effect: qwZ silently reads fp32 weights as fp16
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5]
    cause: "weights: on #a weight is further off than quantization can explain"
    needs: ["qwZ", "several ranks"]
  - passes: [0.20.4]
