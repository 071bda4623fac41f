#include <algorithm>
#include <array>

#include "formats/document.h"

namespace shardsim::formats {
namespace {

constexpr size_t none = std::string::npos;

// Just past it, or the text's end if it has none.
size_t end_of_string(std::string_view text, size_t quote) {
  for (size_t at = quote + 1; at < text.size(); ++at) {
    if (text[at] == '"') return at + 1;
    if (text[at] == '\\') ++at;
  }
  return text.size();
}

// `start` itself if none begins there, and `none` if it never ends.
size_t end_of_comment(std::string_view text, size_t start) {
  const std::string_view rest = text.substr(start);
  if (rest.starts_with('#') || rest.starts_with("//"))
    return std::min(text.find('\n', start), text.size());
  if (!rest.starts_with("/*")) return start;
  const size_t close = text.find("*/", start + 2);
  return close == none ? none : close + 2;
}

void translate_python_word(std::string& text, size_t at) {
  constexpr auto words = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"True", "true"}, {"False", "false"}, {"None", "null"}});
  for (const auto& [python, json] : words) {
    if (std::string_view(text).substr(at).starts_with(python)) text.replace(at, json.size(), json);
  }
}

}  // namespace

std::string as_strict_json(std::string text) {
  size_t comma = none;  // That follows a value, and that nothing has followed yet.
  char previous = '[';
  for (size_t at = 0; at < text.size();) {
    const size_t end = end_of_comment(text, at);
    if (end == none) break;  // The parser will say so.
    if (end > at) {
      for (; at < end; ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
      continue;
    }
    const char letter = text[at];
    if (std::string_view(" \t\r\n").find(letter) != none) {
      ++at;
      continue;
    }
    if ((letter == '}' || letter == ']') && comma != none) text[comma] = ' ';
    comma = letter == ',' && std::string_view("[{,:").find(previous) == none ? at : none;
    previous = letter;
    translate_python_word(text, at);
    at = letter == '"' ? end_of_string(text, at) : at + 1;
  }
  return text;
}

}  // namespace shardsim::formats
