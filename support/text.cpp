#include "support/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <iomanip>
#include <numeric>
#include <vector>

namespace shardsim {

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char it) { return std::tolower(it); });
  return text;
}

std::string count_of(int64_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3)
    digits.insert(at, ",");
  return digits;
}

std::string format_ranks(std::span<const int> ranks) {
  constexpr size_t max_runs = 8;
  if (ranks.empty()) return "no rank";
  std::vector<std::string> runs;
  size_t first = 0;
  while (first < ranks.size() && runs.size() < max_runs) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(last == first ? concat(ranks[first]) : concat(ranks[first], "-", ranks[last]));
    first = last + 1;
  }
  if (first < ranks.size()) runs.push_back(concat("... (", ranks.size(), " in all)"));
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs);
}

std::string format_names(std::span<const std::string> names) {
  const size_t shown = std::min<size_t>(names.size(), 4);
  return join(names.first(shown)) +
         (shown < names.size() ? concat(" and ", names.size() - shown, " more") : "");
}

std::string format_shape(std::span<const int64_t> shape) {
  return "[" + join(shape) + "]";
}

std::string format_bytes(double size_bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; size_bytes >= 1024 && unit + 1 < units.size(); ++unit) size_bytes /= 1024;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), size_bytes, " ", units[unit]);
}

std::string format_exact(float value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

int edit_distance(std::string_view from, std::string_view to) {
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    int diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int substituted = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substituted, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  const auto best = std::ranges::min_element(
      candidates, {}, [&](std::string_view candidate) { return edit_distance(word, candidate); });
  return best == candidates.end() ? std::string_view() : *best;
}

}  // namespace shardsim
