#include "scenarios/argument.h"

#include <limits>

#include "support/text.h"

namespace shardsim::scenarios {

using formats::Value;

Argument nothing() {
  const auto read = [](const Value& value) {
    if (value.kind() != Value::Kind::null && (!value.is_map() || !value.entries().empty())) {
      value.fail(concat("'", value.key(), "' takes no settings; write '", value.key(), ": {}'"));
    }
    return Json::object();
  };
  return {{{"type", {"object", "null"}}, {"maxProperties", 0}}, read, [](Sampler&) {
            return Json::object();
          }};
}

Argument integer(Range allowed, Range drawn) {
  return {{{"type", "integer"}, {"minimum", allowed.low}, {"maximum", allowed.high}},
          [=](const Value& value) { return value.integer(allowed.low, allowed.high); },
          [=](Sampler& sampler) {
            return drawn.low == drawn.high ? drawn.low : sampler.between(drawn.low, drawn.high);
          }};
}

Argument rank() {
  Argument argument = integer({0, std::numeric_limits<int>::max()}, {});
  argument.draw = [](Sampler& sampler) { return sampler.between(0, sampler.now.dp - 1); };
  return argument;
}

Argument number(const std::vector<double>& drawn) {
  constexpr double largest = std::numeric_limits<float>::max();
  // YAML 1.1 reads 5e8 as text.
  return {{{"type", {"number", "string"}}},
          [](const Value& value) { return value.number(-largest, largest); },
          [=](Sampler& sampler) { return sampler.one_of(drawn); }};
}

Argument file_name(const std::string& what, const std::vector<std::string>& drawn) {
  const auto read = [=](const Value& value) {
    const std::string& name = value.text();
    if (name.find_first_not_of('.') == std::string::npos ||
        name.find_first_of(std::string_view("/\n\0", 3)) != std::string::npos) {
      value.fail_expecting(what + ", without a slash");
    }
    return name;
  };
  return {{{"type", {"string", "number"}}}, read, [=](Sampler& sampler) {
            return drawn.size() == 1 ? drawn[0] : sampler.one_of(drawn);
          }};
}

Argument parameter_name() {
  return {{{"type", {"string", "number"}}}, &Value::text, [](Sampler& sampler) {
            return sampler.one_of(sampler.parameters);
          }};
}

Argument name_list() {
  const Argument name = parameter_name();
  const auto read = [](const Value& value) {
    Json names = Json::array();
    for (const Value& item : value.is_scalar() ? std::span(&value, 1) : value.items()) {
      names.push_back(item.text());
    }
    return names;
  };
  return {{{"type", {"array", "string", "number"}}, {"items", name.schema}},
          read,
          [=](Sampler& sampler) { return Json::array({name.draw(sampler)}); }};
}

Argument fields(const std::vector<Field>& all) {
  Json schema{{"type", "object"}, {"additionalProperties", false}};
  for (const auto& [key, argument, is_required] : all) {
    schema["properties"][key] = argument.schema;
    if (is_required) schema["required"].push_back(key);
  }
  const bool may_be_empty = !schema.contains("required");
  if (may_be_empty) schema["type"] = {"object", "null"};

  const auto read = [=](const Value& value) {
    Json map = Json::object();
    if (may_be_empty && value.kind() == Value::Kind::null) return map;
    formats::Names keys;
    for (const Field& field : all) keys.emplace_back(field.key);
    value.allow_only(keys);
    for (const auto& [key, argument, is_required] : all) {
      if (is_required || value.find(key) != nullptr) map[key] = argument.read(value.at(key));
    }
    return map;
  };
  const auto draw = [=](Sampler& sampler) {
    Json map;
    for (const Field& field : all) map[field.key] = field.argument.draw(sampler);
    return map;
  };
  return {schema, read, draw};
}

}  // namespace shardsim::scenarios
