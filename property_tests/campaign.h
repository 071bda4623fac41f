#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "property_tests/triage.h"
#include "scenarios/deepspeed_config.h"

namespace shardsim::fuzz {

// How long one run may take, and the shrinking of one failure.
inline constexpr std::chrono::seconds time_limit{300};

struct Tally {
  int64_t cases = 0;
  int64_t inconclusive = 0;
  int64_t repeated = 0;  // Run a second time, to test determinism.
  int64_t failures = 0;
  std::map<std::string, int64_t>
      coverage;  // For every declared situation, the cases that reached it.
  std::map<std::string, int64_t>
      obstacles;  // For each reason, the cases that it kept from a verdict.
  Duration elapsed{};
};

struct CampaignOptions {
  uint64_t seed = 0;
  // It ends with the first of these.
  std::optional<int64_t> cases;
  std::optional<Duration> time;
  bool until_first_failure = false;  // That the baseline does not explain.
  std::vector<Cause> baseline;
  std::vector<Cause> established;                   // Failures that these explain are not shrunk.
  std::string deepspeed;                            // As a Worker takes it.
  std::optional<scenarios::TrainingConfig> config;  // Of every case.
  int jobs = 1;
  Duration shrinking_time = time_limit;  // For each bug.
};

// A case depends only on the seed and its index. The program must serve as a Worker.
class Campaign {
 public:
  // No two calls of any of these overlap.
  using Look = std::function<void(const Tally&, const Triage&)>;

  explicit Campaign(CampaignOptions options);

  // `on_bugs` is called whenever a bug has been found or shrunk.
  void hunt(const Look& on_case, const Look& on_bugs);
  void shrink_bugs(const Look& on_bugs);
  // From any thread, at any time.
  void look(const Look& at) const;

 private:
  void work(const Look& on_case, const Look& on_bugs);
  bool is_over(int64_t index) const;
  void count(const Trial& trial, bool twice);
  Failure shrunk(Failure failure) const;

  CampaignOptions options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<int64_t> next_ = 0;
  std::atomic<bool> has_failed_ = false;
  mutable std::mutex mutex_;
  Tally tally_;
  Triage triage_;
};

// In a worker, for up to `limit`. With `holds_config`, the configuration stays as it is.
Failure shrink_in_worker(Failure failure, const std::string& deepspeed, Duration limit,
                         bool holds_config = false);

}  // namespace shardsim::fuzz
