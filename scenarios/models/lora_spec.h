// Which parameters LoRA adds to a language model, and what they are called.
//
// A module keeps its own names. It gains lora_A.weight, lora_B.weight and lora_B.bias, or for an
// embedding lora_embedding_A and lora_embedding_B, and with DoRA lora_magnitude_vector. A module to
// save gains a copy of each parameter instead, such as modules_to_save.weight.
#pragma once

#include <string>
#include <vector>

#include "scenarios/models/causal_lm_spec.h"
#include "scenarios/models/lora_config.h"

namespace shardsim::models {

inline constexpr std::string_view copy_infix = ".modules_to_save";

// Freezes the model, and adds the adapters. Returns a note for each name that matched nothing.
// Throws InputError.
std::vector<std::string> attach_lora(CausalLmSpec& spec, const LoraConfig& config);

// Points each module at its parameters, after the list has changed.
void link_modules(CausalLmSpec& spec);

// Takes PEFT's spelling of a name, in memory or in a file, to the one used here. What PEFT's files
// call a saved module's weight is its original here.
std::string without_peft_wrappers(std::string name);

}  // namespace shardsim::models
