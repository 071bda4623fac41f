format: 1
about: Scalar, empty, tiny, tied, frozen, borrowed, repeated and unused parameters, on a short last node.
topology: {dp: 12, ranks_per_node: 8}
config:
  gradient_accumulation_steps: 2
  optimizer: {type: AdamW, params: {lr: 0.01, weight_decay: 0.1}}
  zero_optimization:
    stage: 3
    zero_hpz_partition_size: 4
    reduce_bucket_size: 30
    stage3_prefetch_bucket_size: 20
    stage3_param_persistence_threshold: 1
    stage3_max_live_parameters: 40
model:
  kind: probe
  layers:
    - {name: embed, params: {weight: [5, 7], temperature: [], nothing: [0, 8]}}
    - {name: base, params: {weight: [13]}, frozen: true}
    - {name: block, params: {weight: [11], bias: [2]}, repeat: 3}
    - {name: never, params: {weight: [4]}, when: {steps: []}}
    - {name: late, params: {weight: [4]}, when: {micro_batches: [1]}}
    - {name: head, params: {weight: embed.weight}, reads: [block.bias]}
program:
  - train: 3
  - evaluate: 1
  - export: awkward
