#pragma once

#include <nlohmann/json.hpp>

#include "scenarios/sampler.h"
#include "support/formats/value.h"

namespace shardsim::scenarios {

using Json = nlohmann::ordered_json;

// The form of what follows an operation's name. Larger ones are made of smaller ones, so that one
// description gives the schema, the parser's checks, the written form and the generator.
struct Argument {
  Json schema;
  // Throws InputError. The result means the same in any file, and is what the shrinker works on.
  std::function<Json(const formats::Value&)> read;
  std::function<Json(Sampler&)> draw;
};

struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

struct Field {
  std::string key;
  Argument argument;
  bool is_required = true;
};

Argument nothing();
Argument integer(Range allowed, Range drawn);
Argument rank();
// Finite in fp32.
Argument number(const std::vector<double>& drawn);
// One that can be a file's. `what` is for the error: "a tag".
Argument file_name(const std::string& what, const std::vector<std::string>& drawn);
Argument parameter_name();
// Of parameters or modules. One need not be in a list.
Argument name_list();
// It may be left empty if no field is required. A draw has all of them.
Argument fields(const std::vector<Field>& all);

}  // namespace shardsim::scenarios
