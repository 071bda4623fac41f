// What execve takes.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

namespace shardsim {

// They borrow the texts, and end in null.
inline std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// This process's variables. `defaults` are NAME=VALUE, for those that are not set.
inline std::vector<std::string> environment_with(const std::vector<std::string>& defaults) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  for (const std::string& setting : defaults) {
    const std::string name = setting.substr(0, setting.find('=') + 1);
    const auto is_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::ranges::none_of(variables, is_it)) variables.push_back(setting);
  }
  return variables;
}

}  // namespace shardsim
