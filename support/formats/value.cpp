#include "support/formats/value.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "support/text.h"

namespace shardsim::formats {
namespace {

template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

// Users' text, made safe for a one-line message.
std::string excerpt(std::string_view text) {
  constexpr size_t max_length = 80;
  std::string shown(text.substr(0, max_length));
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' '; }, ' ');
  return text.size() > max_length ? shown + "..." : shown;
}

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

std::optional<bool> Value::as_boolean() const {
  if (kind_ != Kind::plain) return std::nullopt;
  if (contains({"true", "True", "TRUE"}, text_)) return true;
  if (contains({"false", "False", "FALSE"}, text_)) return false;
  return std::nullopt;
}

std::optional<int64_t> Value::as_integer() const {
  return kind_ == Kind::plain ? parse_whole_text<int64_t>(text_) : std::nullopt;
}

std::optional<double> Value::as_number() const {
  const auto number = kind_ == Kind::plain ? parse_whole_text<double>(text_) : std::nullopt;
  return number && std::isfinite(*number) ? number : std::nullopt;
}

const std::string& Value::text() const {
  if (!is_scalar()) fail_expecting("text");
  return text_;
}

bool Value::boolean() const {
  const std::optional<bool> truth = as_boolean();
  if (!truth) fail_expecting("true or false");
  return *truth;
}

int64_t Value::integer(int64_t min, int64_t max) const {
  std::optional<int64_t> whole = as_integer();
  if (!whole) {
    const std::optional<double> real = as_number();
    if (real && std::abs(*real) < 0x1p63 && *real == std::trunc(*real)) {
      whole = static_cast<int64_t>(*real);
    }
  }
  if (whole && *whole >= min && *whole <= max) return *whole;
  if (min == max) fail_expecting(concat(min));
  const bool only_the_minimum_matters = max == max_integer && as_number().value_or(0) < 0x1p63;
  fail_expecting(only_the_minimum_matters ? concat("an integer of at least ", min)
                                          : concat("an integer from ", min, " to ", max));
}

double Value::number(double min, double max) const {
  const std::optional<double> real = as_number();
  if (real && *real >= min && *real <= max) return *real;
  fail_expecting(max == std::numeric_limits<double>::max()
                     ? concat("a number of at least ", min)
                     : concat("a number from ", min, " to ", max));
}

double Value::positive_number() const {
  const double real = as_number().value_or(0);
  if (real <= 0) fail_expecting("a number above 0");
  return real;
}

size_t Value::one_of(const Names& choices) const {
  const auto choice = std::ranges::find_if(choices, [&](auto name) { return is(name); });
  if (choice == choices.end()) fail_expecting("one of " + join(choices));
  return choice - choices.begin();
}

std::filesystem::path Value::existing_path() const {
  std::filesystem::path path = std::filesystem::path(*file_).parent_path() / text();
  std::error_code ignored;
  if (text_.empty() || !std::filesystem::exists(path, ignored)) {
    fail(concat("'", key_, "' names ", path, ", which does not exist"));
  }
  return path;
}

std::span<const Value> Value::items() const {
  if (!is_list()) fail_expecting("a list");
  return children_;
}

std::span<const Value> Value::entries() const {
  if (!is_map()) fail_expecting("a map of keys to values");
  return children_;
}

const Value* Value::find(std::string_view key) const {
  for (const Value& entry : entries()) {
    if (entry.key_ == key) return entry.kind_ == Kind::null ? nullptr : &entry;
  }
  return nullptr;
}

const Value& Value::at(std::string_view key) const {
  const Value* entry = find(key);
  if (entry == nullptr) {
    fail(concat("'", key, "' is missing", key_.empty() ? "" : " from '" + excerpt(key_) + "'"));
  }
  return *entry;
}

Value Value::without(const Names& keys) const {
  Value rest = *this;
  std::erase_if(rest.children_, [&](const Value& entry) { return contains(keys, entry.key_); });
  return rest;
}

void Value::allow_only(const Names& known) const {
  for (const Value& entry : entries()) {
    if (!contains(known, entry.key_)) entry.fail_unknown(known);
  }
}

void Value::refuse_typos_of(const Names& known) const {
  for (const Value& entry : entries()) {
    const std::string key = lower_case(entry.key_);
    if (!contains(known, entry.key_) && edit_distance(key, nearest(key, known)) <= 2) {
      entry.fail_unknown(known);
    }
  }
}

void Value::fail(const std::string& cause) const {
  throw InputError(location(), cause);
}

void Value::fail_expecting(const std::string& expected) const {
  std::string found = "nothing";
  if (kind_ == Kind::plain) found = excerpt(text_);
  if (kind_ == Kind::quoted) found = "the text \"" + excerpt(text_) + "\"";
  if (is_list()) found = children_.empty() ? "an empty list" : "a list";
  if (is_map()) found = "a map";
  const std::string subject = key_.empty() ? "the document" : "'" + excerpt(key_) + "'";
  fail(concat(subject, " must be ", expected, ", found ", found));
}

void Value::fail_unsupported() const {
  fail(concat("'", excerpt(key_), is_scalar() ? ": " + excerpt(text_) : "",
              "' is not supported by this version of shardsim"));
}

void Value::fail_unknown(const Names& known) const {
  fail(concat("unknown key '", excerpt(key_), "'; did you mean '", nearest(lower_case(key_), known),
              "'?"));
}

}  // namespace shardsim::formats
