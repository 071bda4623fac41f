#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/formats/input_error.h"

namespace shardsim::formats {

using Names = std::vector<std::string_view>;

// A node of a YAML or JSON document that knows where it was written. Asking it for something that
// it is not throws an InputError with its file, line and key.
class Value {
 public:
  // A `plain` scalar was written without quotes, so it may be a number or a truth value.
  enum class Kind { null, plain, quoted, list, map };

  static constexpr int64_t max_integer = std::numeric_limits<int64_t>::max();

  Kind kind() const { return kind_; }
  bool is_map() const { return kind_ == Kind::map; }
  bool is_list() const { return kind_ == Kind::list; }
  bool is_scalar() const { return kind_ == Kind::plain || kind_ == Kind::quoted; }
  bool is(std::string_view text) const { return is_scalar() && text_ == text; }

  // Its key in the enclosing map. A list's items carry the list's key.
  const std::string& key() const { return key_; }
  Location location() const { return {*file_, line_}; }

  const std::string& text() const;
  bool boolean() const;
  // Accepts whole-valued floats such as 5e8.
  int64_t integer(int64_t min, int64_t max = max_integer) const;
  // Finite, and within the closed range.
  double number(double min, double max = std::numeric_limits<double>::max()) const;
  double positive_number() const;
  // The position of the text among `choices`.
  size_t one_of(const Names& choices) const;
  // The file or folder that the text names, relative to the document. It must exist.
  std::filesystem::path existing_path() const;

  std::optional<bool> as_boolean() const;
  std::optional<int64_t> as_integer() const;
  std::optional<double> as_number() const;

  std::span<const Value> items() const;
  std::span<const Value> entries() const;
  // Null if the key is absent or its value is null.
  const Value* find(std::string_view key) const;
  const Value& at(std::string_view key) const;

  // A copy of a map that lacks these keys.
  Value without(const Names& keys) const;

  // Refuses any key outside `known`, and suggests the nearest.
  void allow_only(const Names& known) const;
  // For maps that other programs add keys to: refuses only what is a typo away from a known key.
  void refuse_typos_of(const Names& known) const;

  [[noreturn]] void fail(const std::string& cause) const;
  // Fails with "'KEY' must be EXPECTED, found ...".
  [[noreturn]] void fail_expecting(const std::string& expected) const;
  // For what the format defines and this version does not do.
  [[noreturn]] void fail_unsupported() const;

 private:
  friend class ValueBuilder;

  [[noreturn]] void fail_unknown(const Names& known) const;

  Kind kind_ = Kind::null;
  int line_ = 0;
  std::shared_ptr<const std::string> file_;
  std::string key_;
  std::string text_;
  std::vector<Value> children_;
};

}  // namespace shardsim::formats
