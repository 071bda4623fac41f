#include "property_tests/campaign.h"

#include <future>

#include "harness/situations.h"
#include "property_tests/generator.h"
#include "property_tests/worker.h"
#include "support/ordered_loop.h"

namespace shardsim::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t repeat_every = 50;

}  // namespace

Campaign::Campaign(CampaignOptions options)
    : options_(std::move(options)), triage_(options_.established) {
  for (const std::string& name : harness::declared_situations()) tally_.coverage[name] = 0;
}

void Campaign::hunt(const Look& on_case, const Look& on_bugs) {
  std::vector<std::future<void>> threads(options_.jobs);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] { work(on_case, on_bugs); });
  }
  for (std::future<void>& thread : threads) thread.get();
}

// In rounds, since what one case is shrunk to may show that others have another cause.
void Campaign::shrink_bugs(const Look& on_bugs) {
  while (true) {
    std::vector<const Bug*> waiting = triage_.bugs();
    std::erase_if(waiting, [](const Bug* bug) { return bug->state != Bug::State::unshrunk; });
    if (waiting.empty()) return;
    std::vector<Failure> failures;
    failures.reserve(waiting.size());
    for (const Bug* bug : waiting) failures.push_back(bug->failure);
    ordered_loop(
        std::ssize(waiting), options_.jobs, [&](int64_t i) { return shrunk(failures[i]); },
        [&](int64_t i, const Failure& result) {
          const std::scoped_lock lock(mutex_);
          triage_.take_shrunk(*waiting[i], result);
          on_bugs(tally_, triage_);
        });
  }
}

void Campaign::look(const Look& at) const {
  const std::scoped_lock lock(mutex_);
  at(tally_, triage_);
}

void Campaign::work(const Look& on_case, const Look& on_bugs) {
  Worker worker(time_limit, options_.deepspeed);
  for (int64_t index = next_++; !is_over(index); index = next_++) {
    Json scenario =
        generate_case(options_.seed, index, {!options_.deepspeed.empty(), options_.config});
    const bool twice = index % repeat_every == repeat_every - 1;
    Trial trial = worker.run(scenario, twice);
    // A case that is refused has tested nothing, and must not count as if it had.
    if (!trial.is_valid) {
      trial = {harness::Verdict::fail, "generator", trial.message};
    }
    const std::scoped_lock lock(mutex_);
    count(trial, twice);
    if (trial.verdict == harness::Verdict::fail) {
      const FeatureSet features = features_of(scenario);
      const auto explains = [&](const Cause& it) { return it.explains(trial.symptom(), features); };
      if (std::ranges::none_of(options_.baseline, explains)) has_failed_ = true;
      const Bug& bug = triage_.add({index, tally_.elapsed, {scenario, trial}, features});
      if (bug.cases[0].index == index) on_bugs(tally_, triage_);
    }
    on_case(tally_, triage_);
  }
}

bool Campaign::is_over(int64_t index) const {
  return (options_.cases && index >= *options_.cases) ||
         (options_.time && std::chrono::steady_clock::now() - start_ >= *options_.time) ||
         (options_.until_first_failure && has_failed_);
}

void Campaign::count(const Trial& trial, bool twice) {
  tally_.elapsed = std::chrono::steady_clock::now() - start_;
  ++tally_.cases;
  tally_.repeated += twice ? 1 : 0;
  tally_.failures += trial.verdict == harness::Verdict::fail ? 1 : 0;
  if (trial.verdict == harness::Verdict::inconclusive) {
    ++tally_.inconclusive;
    ++tally_.obstacles[trial.message.empty() ? "the program does nothing to check" : trial.message];
  }
  for (const std::string& name : trial.situations) ++tally_.coverage.at(name);
}

Failure Campaign::shrunk(Failure failure) const {
  return shrink_in_worker(std::move(failure), options_.deepspeed, options_.shrinking_time,
                          options_.config.has_value());
}

Failure shrink_in_worker(Failure failure, const std::string& deepspeed, Duration limit,
                         bool holds_config) {
  Worker worker(time_limit, deepspeed);
  const bool twice = failure.trial.check == "determinism";
  const Json first = failure.scenario;
  const auto run = [&](const Json& scenario) {
    for (const char* key : {"config", "config_from", "auto"}) {
      if (holds_config && scenario.value(key, Json()) != first.value(key, Json())) return Trial();
    }
    return worker.run(scenario, twice);
  };
  return shrink(std::move(failure), run, limit);
}

}  // namespace shardsim::fuzz
