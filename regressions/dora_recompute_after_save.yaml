format: 1
about: |
  The bug of lora_resume.yaml, in stock PEFT. DoRA reads the shape of lora_A's weight before it calls
  that module. A save leaves the weight gathered, so DeepSpeed does not learn of the read, and the
  recomputation finds it released.
topology: {dp: 2}
model:
  kind: causal_lm
  recompute: true
  config: {model_type: llama, vocab_size: 8, hidden_size: 4, intermediate_size: 4, num_hidden_layers: 1, num_attention_heads: 1}
program:
  - add_lora: {r: 2, use_dora: true}
  - save: start
  - train: 1
deepspeed:
  - fails: [0.16.4, 0.17.6, 0.18.0]
    cause: "error: a parameter was read in the backward pass while released at peft/tuners/lora/dora.py:forward"
    needs: ["a frozen parameter", "a language model", "add_lora", "recompute", "save"]
  - fails: [0.19.4, 0.19.5, 0.20.4]
    cause: "error: a parameter was read in the backward pass while released at peft/tuners/lora/dora.py:get_lora_weight"
    needs: ["a frozen parameter", "a language model", "add_lora", "recompute", "save"]
