#include "property_tests/campaign.h"

#include <atomic>
#include <future>
#include <mutex>

#include "property_tests/generator.h"
#include "property_tests/worker.h"
#include "scenarios/ordered_loop.h"
#include "scenarios/situations.h"

namespace shardsim::fuzz {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr int64_t repeat_every = 50;

class Hunt {
 public:
  explicit Hunt(const CampaignOptions& options) : options_(options) {
    for (const std::string& name : scenarios::declared_situations()) tally_.coverage[name] = 0;
  }

  void work() {
    Worker worker(patience, options_.deepspeed);
    for (int64_t index = next_++; !is_over(index); index = next_++) {
      Json scenario =
          generate_case(options_.seed, index, {!options_.deepspeed.empty(), options_.config});
      const bool twice = index % repeat_every == repeat_every - 1;
      Trial trial = worker.run(scenario, twice);
      record(index, twice, {std::move(scenario), std::move(trial)});
    }
  }

  Campaign finish() && {
    Campaign campaign{std::move(tally_)};
    for (auto& [cause, bug] : bugs_) campaign.bugs.push_back(std::move(bug));
    std::ranges::sort(campaign.bugs, {}, &Bug::index);
    return campaign;
  }

 private:
  bool is_over(int64_t index) const {
    return (options_.cases && index >= *options_.cases) ||
           (options_.time && Clock::now() - start_ >= *options_.time) ||
           (options_.until_first_failure && has_failed_);
  }

  void record(int64_t index, bool twice, Failure result) {
    const std::scoped_lock lock(mutex_);
    Trial& trial = result.trial;
    // A case that is refused has tested nothing, and must not count as if it had.
    if (trial.outcome == Trial::Outcome::invalid) {
      trial = {Trial::Outcome::fail, "generator", trial.message};
    }
    tally_.elapsed = Clock::now() - start_;
    ++tally_.cases;
    tally_.repeated += twice ? 1 : 0;
    if (trial.outcome == Trial::Outcome::inconclusive) {
      ++tally_.inconclusive;
      ++tally_
            .obstacles[trial.message.empty() ? "the program does nothing to check" : trial.message];
    }
    for (const std::string& name : trial.situations) ++tally_.coverage.at(name);
    if (trial.outcome == Trial::Outcome::fail) {
      if (!options_.baseline.contains(trial.cause())) has_failed_ = true;
      ++tally_.failures;
      Bug& bug = bugs_[trial.cause()];
      if (bug.cases++ == 0) bug.found_after = tally_.elapsed;
      if (bug.cases == 1 || index < bug.index) {
        bug.index = index;
        bug.holds_config = options_.config.has_value();
        bug.failure = std::move(result);
      }
      tally_.causes = std::ssize(bugs_);
    }
    options_.on_case(tally_);
  }

  const CampaignOptions& options_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<int64_t> next_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  Tally tally_;
  std::map<std::string, Bug> bugs_;
};

}  // namespace

Campaign run_campaign(const CampaignOptions& options) {
  Hunt hunt(options);
  std::vector<std::future<void>> threads(options.jobs);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] { hunt.work(); });
  }
  for (std::future<void>& thread : threads) thread.get();
  return std::move(hunt).finish();
}

void shrink_bugs(std::vector<Bug>& bugs, int jobs, const std::string& deepspeed, Duration limit,
                 const std::function<void(const Bug&)>& on_shrunk) {
  const auto shrink_one = [&](int64_t i) {
    if (!bugs[i].wants_shrinking) return bugs[i].failure;
    Worker worker(patience, deepspeed);
    const bool twice = bugs[i].failure.trial.check == "determinism";
    const Json config = bugs[i].failure.scenario.value("config", Json());
    const auto run = [&](const Json& scenario) {
      const bool is_barred = bugs[i].holds_config && scenario.value("config", Json()) != config;
      return is_barred ? Trial() : worker.run(scenario, twice);
    };
    return shrink(bugs[i].failure, run, limit);
  };
  scenarios::ordered_loop(std::ssize(bugs), jobs, shrink_one,
                          [&](int64_t i, const Failure& shrunk) {
                            bugs[i].failure = shrunk;
                            on_shrunk(bugs[i]);
                          });
}

}  // namespace shardsim::fuzz
