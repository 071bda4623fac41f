#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "support/formats/input_error.h"

namespace shardsim::scenarios {

// The samples of a run: the lines of a token file, over and over, or an endless seeded series.
// Cheap to copy.
class Dataset {
 public:
  static constexpr int64_t max_length = int64_t{1} << 20;

  struct Line {
    std::vector<int64_t> tokens;
    int number = 0;
  };

  Dataset() = default;
  static Dataset seeded(uint64_t seed, int64_t length);
  // JSON Lines of {"input_ids": [...]}. Throws InputError.
  static Dataset read(const std::filesystem::path& path, int64_t min_length);

  // Seeded tokens are below `vocabulary`.
  std::vector<int64_t> sample(uint64_t index, int64_t vocabulary) const;
  // Throws InputError unless the tokens of these samples are too.
  void require_within(int64_t vocabulary, uint64_t first, uint64_t count,
                      const formats::Location& user) const;
  int64_t longest() const { return longest_; }

 private:
  std::string file_;
  std::shared_ptr<const std::vector<Line>> lines_;
  uint64_t seed_ = 0;
  int64_t longest_ = 0;
};

}  // namespace shardsim::scenarios
