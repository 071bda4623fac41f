// YAML and JSON. Malformed text is an InputError with the line.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "support/formats/value.h"

namespace shardsim::formats {

inline constexpr int64_t max_document_bytes = int64_t{16} << 20;
inline constexpr int64_t max_tree_bytes = int64_t{256} << 20;

// JSON, as people write it, if the name ends in ".json", and otherwise YAML.
Value read_document(const std::filesystem::path& path);

Value parse_yaml(const std::string& text, const std::string& file);

// Comments, trailing commas, NaN and Infinity are allowed. `start` is where the text begins; with
// line 0, no error gives a line. The tree may take `max_bytes` of memory.
Value parse_json(std::string_view text, const Location& start, int64_t max_bytes = max_tree_bytes);

// With JSON's words for True, False and None, and without comments that begin with "#".
std::string without_python_spelling(std::string_view json);

nlohmann::ordered_json to_json(const Value& value);

// For people: what fits on a line is kept on one.
std::string format_yaml(const nlohmann::ordered_json& json);

// Indented, with a final newline. Bytes that are not UTF-8 are replaced.
std::string format_json(const nlohmann::ordered_json& json);

}  // namespace shardsim::formats
