#include <yaml-cpp/emitter.h>
#include <yaml-cpp/emittermanip.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "formats/document.h"

namespace shardsim::formats {
namespace {

using Json = nlohmann::ordered_json;

// In compact JSON, which is about as long as YAML's flow style.
constexpr size_t max_flow_length = 80;

void emit_text(YAML::Emitter& out, const std::string& text) {
  // Without quotes, anything else might be read as a number, a truth value or null.
  static const std::regex word(
      "(?!(true|false|null|yes|no|on|off|nan|inf)$)[a-z_][a-z0-9_.-]{0,200}", std::regex::icase);
  if (text.size() > max_flow_length || !std::regex_match(text, word)) out << YAML::DoubleQuoted;
  out << text;
}

void emit(YAML::Emitter& out, const Json& json, bool is_root = false) {
  if (json.is_string()) {
    emit_text(out, json.get<std::string>());
    return;
  }
  if (!json.is_structured()) {
    if (json.is_null()) {
      out << YAML::Null;
    } else {
      out << json.dump();
    }
    return;
  }
  if (!is_root &&
      json.dump(-1, ' ', false, Json::error_handler_t::replace).size() <= max_flow_length) {
    out << YAML::Flow;
  }
  out << (json.is_array() ? YAML::BeginSeq : YAML::BeginMap);
  for (const auto& item : json.items()) {
    if (json.is_object()) emit_text(out, item.key());
    emit(out, item.value());
  }
  out << (json.is_array() ? YAML::EndSeq : YAML::EndMap);
}

}  // namespace

std::string format_yaml(const Json& json) {
  YAML::Emitter out;
  emit(out, json, /*is_root=*/true);
  return std::string(out.c_str()) + "\n";
}

}  // namespace shardsim::formats
