#include "cli/reports/markup.h"

#include <kainjow/mustache.hpp>
#include <nlohmann/json.hpp>

#include "support/formats/document.h"
#include "support/formats/regex.h"

namespace shardsim::cli {

std::string printable(const std::string& text) {
  static const formats::Regex barred(R"([\x00-\x08\x0B-\x1F]|\xEF\xBF[\xBE\xBF])");
  const std::string utf8 = nlohmann::ordered_json::parse(formats::format_json(text));
  return barred.replace(utf8, "\uFFFD");
}

std::string escaped(const std::string& text) {
  return kainjow::mustache::html_escape(printable(text));
}

}  // namespace shardsim::cli
