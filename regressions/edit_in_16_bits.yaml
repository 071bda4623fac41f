format: 1
about: |
  As edit_survives_step.yaml, with masters that are a copy of the weights in every release of
  DeepSpeed.
topology: {dp: 2}
config:
  bf16: {enabled: true}
model:
  kind: probe
  layers:
    - {name: layer, params: {weight: [2]}}
program:
  - train: 1
  - edit: {parameter: layer.weight, fill: 3}
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "surgery: an edit did not reach the master weights, so the next step undoes it"
    needs: ["16 bits", "edit"]
