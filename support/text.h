// The wording that messages share.
#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

namespace shardsim {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

// Of ASCII letters.
std::string lower_case(std::string text);

// "1 step", "2 steps".
std::string count_of(int64_t count, std::string_view noun);

// "8,030,261,248".
std::string format_count(int64_t count);

// "rank 3", "ranks 0-2, 7". The ranks must be sorted. A long list is cut, and then counted.
std::string format_ranks(std::span<const int> ranks);

// "a, b, c, d and 12 more".
std::string format_names(std::span<const std::string> names);

// "[4, 8]"; a scalar is "[]".
std::string format_shape(std::span<const int64_t> shape);

// "512 B", "1.5 GiB".
std::string format_bytes(double size_bytes);

// The shortest text that reads back as `value`, so two values that differ never look the same.
std::string format_exact(float value);

// The fewest insertions, deletions and substitutions that turn one word into the other.
int edit_distance(std::string_view from, std::string_view to);

// The candidate that is closest to `word`; empty if there is none.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace shardsim
