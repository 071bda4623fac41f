format: 1
about: |
  A reversed comparison made DeepSpeed skip the cast to the communication type just when it differed
  from the model's, so gradients were reduced in 16 bits all the same.
  https://github.com/deepspeedai/DeepSpeed/pull/4540
topology: {dp: 6}
config:
  bf16: {enabled: true}
  communication_data_type: fp32
  data_types: {grad_accum_dtype: fp32}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: a, params: {weight: [9, 7]}}
program:
  - train: 2
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["16 bits", "a type for gradients", "several ranks"]
  - passes: [0.19.4, 0.19.5, 0.20.4]
