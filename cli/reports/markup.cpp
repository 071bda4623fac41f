#include "cli/reports/markup.h"

#include <nlohmann/json.hpp>

#include "support/formats/document.h"

namespace shardsim::cli {

std::string escaped(const std::string& text) {
  constexpr std::string_view replacement = "\uFFFD";
  std::string valid = nlohmann::ordered_json::parse(formats::format_json(text));
  for (const std::string_view barred : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (size_t at = valid.find(barred); at != std::string::npos; at = valid.find(barred, at)) {
      valid.replace(at, barred.size(), replacement);
    }
  }
  std::string result;
  for (const char letter : valid) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      result += "&#" + std::to_string(int{letter}) + ";";
    } else if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t') {
      result += replacement;
    } else {
      result += letter;
    }
  }
  return result;
}

}  // namespace shardsim::cli
