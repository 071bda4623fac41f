// Situations in which bugs are known to hide. A campaign counts how many of its cases reach each.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/checks/check.h"

namespace shardsim::harness {

std::vector<std::string> declared_situations();

// Follows a run, and collects those that it reaches.
class Situations {
 public:
  // `is_clean` says whether the checks have found nothing.
  void add(const CheckInput& input, bool is_clean, std::set<std::string>& reached);

 private:
  bool follows_surgery_ = false;
  std::set<std::string> saved_after_surgery_;
};

}  // namespace shardsim::harness
