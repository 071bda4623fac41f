#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace shardsim::scenarios {

// The samples of a run: the lines of a token file, over and over, or an endless seeded series.
class Dataset {
 public:
  static constexpr int64_t max_length = int64_t{1} << 20;

  struct Tokens {
    int64_t vocabulary = 1;
    int64_t min_length = 1;
  };

  Dataset() = default;
  static Dataset seeded(uint64_t seed, int64_t length, int64_t vocabulary);
  // JSON Lines of {"input_ids": [...]}. Throws InputError.
  static Dataset read(const std::filesystem::path& path, Tokens allowed);

  std::vector<int64_t> sample(int64_t index) const;
  int64_t longest() const { return longest_; }

 private:
  std::vector<std::vector<int64_t>> lines_;
  uint64_t seed_ = 0;
  int64_t vocabulary_ = 1;
  int64_t longest_ = 0;
};

}  // namespace shardsim::scenarios
