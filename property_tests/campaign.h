#pragma once

#include <map>
#include <optional>
#include <set>

#include "property_tests/shrinker.h"
#include "scenarios/deepspeed_config.h"

namespace shardsim::fuzz {

using Duration = std::chrono::duration<double>;

// How long one run may take, and the shrinking of one failure.
inline constexpr std::chrono::seconds patience{300};

struct Tally {
  int64_t cases = 0;
  int64_t inconclusive = 0;
  int64_t repeated = 0;  // Run a second time, to test determinism.
  int64_t failures = 0;
  int64_t causes = 0;
  std::map<std::string, int64_t>
      coverage;  // For every declared situation, the cases that reached it.
  std::map<std::string, int64_t>
      obstacles;  // For each reason, the cases that it kept from a verdict.
  Duration elapsed{};
};

// The failures with one cause.
struct Bug {
  Failure failure;  // The one with the lowest index.
  int64_t index = 0;
  int64_t cases = 0;
  Duration found_after{};
  bool wants_shrinking = true;
  bool holds_config = false;  // Shrinking must leave that as it is.
};

struct CampaignOptions {
  uint64_t seed = 0;
  // It ends with the first of these.
  std::optional<int64_t> cases;
  std::optional<Duration> time;
  bool until_first_failure = false;  // Whose cause is not in the baseline.
  std::set<std::string> baseline;
  std::string deepspeed;                            // As a Worker takes it.
  std::optional<scenarios::TrainingConfig> config;  // Of every case.
  int jobs = 1;
  std::function<void(const Tally&)> on_case = [](const Tally&) {};
};

struct Campaign {
  Tally tally;
  std::vector<Bug> bugs;  // In the order of their first cases.
};

// A case depends only on the seed and its index. The program must serve as a Worker.
Campaign run_campaign(const CampaignOptions& options);

// Shrinks each bug's failure for up to `limit`, `jobs` at a time, and calls `on_shrunk` for it, one
// at a time.
void shrink_bugs(std::vector<Bug>& bugs, int jobs, const std::string& deepspeed, Duration limit,
                 const std::function<void(const Bug&)>& on_shrunk);

}  // namespace shardsim::fuzz
