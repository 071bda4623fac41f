format: 1
about: |
  DeepSpeed renews hpZ's secondary shards after a step, for the parameters that it has updated.
  Those of a frozen parameter keep the values from before a load.
topology: {dp: 2}
config:
  zero_optimization: {stage: 3, zero_hpz_partition_size: 2, stage3_param_persistence_threshold: 0}
model:
  kind: probe
  layers:
    - {name: frozen, frozen: true, params: {weight: [4]}}
    - {name: trained, params: {weight: [4]}}
program:
  - train: 1
  - edit: {parameter: frozen.weight, fill: 3}
  - save: a
  - restart: {}
  - train: 1
hazard:
  when: hpz > 1 && frozen
  effect: after a load, the secondary shards of a frozen parameter silently keep their old values
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
    cause: "weights: on #element # is # expected # which its primary shard gives"
    needs: ["a frozen parameter", "a released parameter", "edit", "hpZ", "restart", "save", "several ranks"]
