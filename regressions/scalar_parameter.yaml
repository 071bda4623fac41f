format: 1
about: |
  DeepSpeed broadcast a parameter through a view of its bytes, and PyTorch has no such view of a
  tensor with no dimensions. Here scalars are also trained, saved, restored and exported.
  https://github.com/deepspeedai/DeepSpeed/issues/8639
  https://github.com/deepspeedai/DeepSpeed/pull/8642
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: linear, params: {weight: [4, 4], temperature: []}}
    - {name: gate, params: {alpha: []}}
program:
  - train: 2
  - save: a
  - restart: {from: a}
  - train: 1
  - export: model
hazard:
  when: dims == 0
  effect: an error at the start, when a scalar is broadcast
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.19.6, 0.19.7, 0.19.9, 0.20.2, 0.20.4]
  - fails: [0.19.8]
    cause: "error: RuntimeError in _broadcast_model: # cannot be # to view Float as Byte  at deepspeed/runtime/engine.py:_broadcast_model"
    needs: ["a scalar"]
