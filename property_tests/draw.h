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

}  // namespace shardsim::fuzz
