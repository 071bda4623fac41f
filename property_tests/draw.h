// Draws for use inside rc::gen::exec. They ignore RapidCheck's size: a range that grew with it
// would starve the large topologies, and the shrinker works on the finished scenario anyway.
#pragma once

#include <rapidcheck.h>

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <vector>

namespace shardsim::fuzz {

using Json = nlohmann::ordered_json;

// Both ends included.
inline int64_t between(int64_t low, int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<int64_t>(low, high + 1));
}

inline bool one_in(int64_t count) {
  return between(1, count) == 1;
}

template <typename Choice>
Choice one_of(const std::vector<Choice>& choices) {
  return choices[between(0, std::ssize(choices) - 1)];
}

template <typename Choice>
Choice one_of(std::initializer_list<Choice> choices) {
  return choices.begin()[between(0, std::ssize(choices) - 1)];
}

// Each case switches some off, so that the others meet in ways that a mix of all would make rare.
struct Features {
  bool hpz = !one_in(3);
  bool quantized_weights = one_in(3);
  bool quantized_gradients = one_in(3);
  bool narrow_types = one_in(2);
  bool tight_caching = !one_in(4);
  bool odd_layers = !one_in(3);  // Ties, borrowing, repeats, freezing and conditions.
  bool leaves = one_in(3);
  bool surgery = one_in(2);
  bool checkpoints = one_in(2);
  bool faults = one_in(3);
};

// A scenario while it is being drawn. Each part is chosen against those before it.
struct Draft {
  Features features;
  int dp = 1;
  int hpz = 1;
  bool is_language_model = false;
  std::vector<std::string> parameters;  // Names that exist throughout the program.
  std::vector<int64_t> sizes;           // Of parameters, for thresholds to sit beside.

  bool is_short = false;  // A small model and few operations.
  // Only what DeepSpeed has a way to do, on as few ranks as processes allow.
  bool for_deepspeed = false;
  bool holds_config = false;  // So hpZ is the same throughout.
  bool survives_overflows = true;
};

// 1, or any divisor.
int draw_hpz(int dp);
Json draw_model(Draft& draft);
Json draw_config(const Draft& draft);
// The settings of `zero_optimization` that change no result.
void draw_caching(const Draft& draft, Json& zero);
// Adds `program`, and perhaps `faults` and `expect`.
void draw_program(const Draft& draft, Json& scenario);

// A script case for "deepspeed" or "fsdp2".
Json draw_script(const std::string& framework);
// Another, with a few of its parts drawn again.
Json draw_mutation(Json script);
int stage_of(const Json& script);
// Without what its framework rules out.
Json fitted(Json script);

}  // namespace shardsim::fuzz
