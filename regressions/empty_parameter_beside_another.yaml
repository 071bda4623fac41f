format: 1
about: |
  DeepSpeed gathers a module's parameters together, and for one without elements it concatenates no
  pieces, which PyTorch refuses.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [2], empty: [0]}}
program:
  - train: 1
hazard:
  when: numel == 0
  effect: an error when a parameter without elements is gathered
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: ValueError in wait: # expected a non-empty list of Tensors at deepspeed/runtime/zero/partition_parameters.py:wait"
    needs: ["an empty parameter", "several ranks"]
