#pragma once

#include <string>
#include <vector>

#include "support/formats/regex.h"

namespace shardsim::harness::python {

// Its leading numbers, by which releases compare: "0.19.5+abc" is {0, 19, 5}.
inline std::vector<int> numbers_of(std::string release) {
  static const formats::Regex leading(R"(^\.?([0-9]{1,6}))");
  std::vector<int> numbers;
  for (std::vector<std::string> match; !(match = leading.find(release)).empty();) {
    numbers.push_back(std::stoi(match[1]));
    release.erase(0, match[0].size());
  }
  return numbers;
}

}  // namespace shardsim::harness::python
