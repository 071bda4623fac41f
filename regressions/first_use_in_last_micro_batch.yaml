format: 1
about: |
  FSDP2 had upcast the accumulated gradients. A parameter that was first used in the last micro-
  batch still had a bf16 one, and the two could not share a reduction.
  https://github.com/pytorch/pytorch/issues/196996
topology: {dp: 2}
config:
  bf16: {enabled: true}
  gradient_accumulation_steps: 3
  communication_data_type: fp32
  data_types: {grad_accum_dtype: fp32}
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: always, params: {weight: [4, 4]}}
    - {name: late, params: {weight: [5]}, when: {micro_batches: [2]}}
program:
  - train: 2
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "gradients: element # of the gradient is # expected # within #"
    needs: ["16 bits", "a type for gradients", "several ranks"]
  - fails: [0.19.4, 0.19.5]
    cause: "gradients: the gradient is wrong, of a parameter that the first micro-batch did n"
    needs: ["a layer that does not always run", "accumulation"]
  - passes: [0.20.4]
