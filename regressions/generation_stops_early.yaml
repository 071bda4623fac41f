format: 1
about: |
  One rank finished generating sooner and went on to a teacher model, while the other still gathered
  for its next token. DeepSpeed hung; the run must name the difference.
  https://github.com/deepspeedai/DeepSpeed/issues/8262
topology: {dp: 2}
config:
  zero_optimization:
    stage: 3
    stage3_param_persistence_threshold: 0
model:
  kind: probe
  layers:
    - {name: embedding, params: {weight: [6]}}
    - {name: decoder, params: {weight: [4, 4]}}
    - {name: next_token, reads: [embedding.weight, decoder.weight], when: {ranks: [1]}}
    - {name: teacher, params: {weight: [4, 4]}, frozen: true}
program:
  - evaluate: 1
expect: {finding: collectives}
deepspeed:
  - passes: [0.16.4, 0.17.6, 0.18.0, 0.19.4, 0.19.5, 0.20.4]
