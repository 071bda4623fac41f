#pragma once

#include <regex>
#include <string>
#include <vector>

namespace shardsim::bridge {

// Its leading numbers, by which releases compare: "0.19.5+abc" is {0, 19, 5}.
inline std::vector<int> numbers_of(const std::string& release) {
  static const std::regex leading(R"(^\.?([0-9]{1,6}))");
  std::vector<int> numbers;
  std::smatch match;
  for (std::string rest = release; std::regex_search(rest, match, leading); rest = match.suffix()) {
    numbers.push_back(std::stoi(match[1]));
  }
  return numbers;
}

}  // namespace shardsim::bridge
