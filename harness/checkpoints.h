#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "harness/checks/recovery.h"

namespace shardsim::harness {

// The checkpoints that a run's disk should hold.
class Checkpoints {
 public:
  // Null if there is none.
  const Saved* find(const std::string& tag) const {
    return saved_.contains(tag) ? &saved_.at(tag) : nullptr;
  }
  const std::vector<std::string>& newest_first() const { return tags_; }

  void put(const std::string& tag, Saved saved) {
    std::erase(tags_, tag);
    tags_.insert(tags_.begin(), tag);
    saved_.insert_or_assign(tag, std::move(saved));
  }

  void note_damage(const std::string& tag, const std::vector<sim::FiredFault>& damage) {
    if (saved_.contains(tag)) std::ranges::copy(damage, std::back_inserter(saved_.at(tag).damage));
  }

 private:
  std::map<std::string, Saved> saved_;
  std::vector<std::string> tags_;
};

}  // namespace shardsim::harness
