#include "scenarios/dataset.h"

#include <algorithm>

#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/random.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::Value;

constexpr int64_t max_file_bytes = int64_t{1} << 30;
// A longest row, with its labels, its mask and whatever else a tokenizer has written beside them.
constexpr int64_t max_row_bytes = 8 * Dataset::max_length * int64_t{sizeof(Value)};

// Tokenizers write these beside the ids. To ignore one that masks anything would change the loss.
template <typename Expected>
void require_no_masking(const Value& line, std::string_view key, const Expected& expected) {
  const Value* given = line.find(key);
  if (given != nullptr && !std::ranges::equal(given->items(), expected, {}, &Value::as_integer)) {
    given->fail(concat("'", key, "' masks or changes tokens, which shardsim does not model; ",
                       "remove it, and any padding"));
  }
}

std::vector<int64_t> parse_line(const Value& line, int64_t min_length) {
  const Value& ids = line.at("input_ids");
  std::vector<int64_t> tokens;
  for (const Value& id : ids.items()) tokens.push_back(id.integer(0));
  if (std::ssize(tokens) < min_length || std::ssize(tokens) > Dataset::max_length) {
    ids.fail(concat("a sample must have ", min_length, " to ", Dataset::max_length,
                    " tokens, found ", tokens.size()));
  }
  require_no_masking(line, "labels", tokens);
  require_no_masking(line, "attention_mask", std::vector<int64_t>(tokens.size(), 1));
  return tokens;
}

}  // namespace

Dataset Dataset::seeded(uint64_t seed, int64_t length) {
  Dataset data;
  data.seed_ = seed;
  data.longest_ = length;
  return data;
}

Dataset Dataset::read(const std::filesystem::path& path, int64_t min_length) {
  const std::string text = formats::read_text(path, max_file_bytes);
  Dataset data;
  std::vector<Line> lines;
  formats::Location where{path};
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++where.line;
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    lines.push_back(
        {parse_line(formats::parse_json(line, where, max_row_bytes), min_length), where.line});
    data.longest_ = std::max(data.longest_, std::ssize(lines.back().tokens));
  }
  if (lines.empty()) {
    throw formats::InputError({path, 1},
                              R"(has no samples; expected lines of {"input_ids": [...]})");
  }
  data.file_ = path;
  data.lines_ = std::make_shared<const std::vector<Line>>(std::move(lines));
  return data;
}

void Dataset::require_within(int64_t vocabulary, uint64_t first, uint64_t count,
                             const formats::Location& user) const {
  for (uint64_t i = 0; lines_ && i < std::min<uint64_t>(count, lines_->size()); ++i) {
    const Line& line = (*lines_)[(first + i) % lines_->size()];
    const int64_t largest = std::ranges::max(line.tokens);
    if (largest < vocabulary) continue;
    throw formats::InputError(
        {file_, line.number},
        concat("'input_ids' must be an integer from 0 to ", vocabulary - 1, ", found ", largest,
               "; that is the vocabulary at ", user.file, ":", user.line));
  }
}

std::vector<int64_t> Dataset::sample(uint64_t index, int64_t vocabulary) const {
  if (lines_) return (*lines_)[index % lines_->size()].tokens;
  Random random = Random(seed_).fork("samples").fork(index);
  std::vector<int64_t> tokens(longest_);
  for (int64_t& token : tokens) token = random.below(vocabulary);
  return tokens;
}

}  // namespace shardsim::scenarios
