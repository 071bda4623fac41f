format: 1
about: |
  A module holds one parameter under two names. DeepSpeed's checkpoint records ties only between
  modules, so zero_to_fp32 leaves the second name out.
topology: {dp: 2}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [2], again: layer.weight}}
program:
  - export: model
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "error: ValueError: # lost a tensor's shape"
    needs: ["a tie", "export"]
