// YAML holds all of JSON, so what is written here beyond that is only the layout.
#include <nlohmann/json.hpp>

#include "support/formats/document.h"
#include "support/formats/regex.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

using Json = nlohmann::ordered_json;

// In compact JSON, which is about as long as YAML's flow style.
constexpr size_t max_flow_length = 80;

std::string compact(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string in_flow_style(const Json& json) {
  // Without quotes, anything else might be read as a number, a truth value or null.
  static const Regex word("(?i)(?!(true|false|null|yes|no|on|off|nan|inf)$)[a-z_][a-z0-9_.-]*");
  if (json.is_string() && word.matches(json.get_ref<const std::string&>())) return json;
  if (!json.is_structured()) return compact(json);
  std::vector<std::string> parts;
  for (const auto& item : json.items()) {
    parts.push_back((json.is_object() ? in_flow_style(item.key()) + ": " : "") +
                    in_flow_style(item.value()));
  }
  return json.is_object() ? concat("{", join(parts), "}") : concat("[", join(parts), "]");
}

// From its first character on, whose column is the length of `margin`.
std::string in_block_style(const Json& json, const std::string& margin) {
  const std::string deeper = margin + "  ";
  std::vector<std::string> parts;
  for (const auto& item : json.items()) {
    const Json& value = item.value();
    const bool fits = !value.is_structured() || compact(value).size() <= max_flow_length;
    const std::string lead =
        json.is_object() ? in_flow_style(item.key()) + (fits ? ": " : ":\n" + deeper) : "- ";
    parts.push_back(lead + (fits ? in_flow_style(value) : in_block_style(value, deeper)));
  }
  return join(parts, "\n" + margin);
}

}  // namespace

std::string format_yaml(const Json& json) {
  return (json.is_structured() && !json.empty() ? in_block_style(json, "") : in_flow_style(json)) +
         "\n";
}

}  // namespace shardsim::formats
