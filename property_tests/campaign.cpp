#include "property_tests/campaign.h"

#include <future>

#include "harness/situations.h"
#include "property_tests/generator.h"
#include "support/ordered_loop.h"

namespace shardsim::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t repeat_every = 50;
constexpr int64_t least_lag = 32;
constexpr int64_t lag_per_worker = 4;
constexpr std::chrono::minutes least_time_to_shrink{10};

bool is_repeated(int64_t index) {
  return index % repeat_every == repeat_every - 1;
}

}  // namespace

Campaign::Campaign(CampaignOptions options)
    : options_(std::move(options)), triage_(options_.established) {
  for (const std::string& name : harness::declared_situations()) tally_.coverage[name] = 0;
  if (options_.target.empty()) return;
  guide_.emplace(GuideOptions{options_.seed, options_.target == "fsdp2" ? "fsdp2" : "deepspeed",
                              options_.config, options_.corpus, options_.established,
                              /*learns=*/!options_.cases || options_.corpus});
}

void Campaign::hunt(std::span<Runner* const> others, const Look& on_case, const Look& on_bugs) {
  lag_ = std::max(least_lag, lag_per_worker * (options_.jobs + std::ssize(others)));
  std::vector<std::future<void>> threads(options_.jobs);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      Worker worker(time_limit, options_.target);
      work(worker, on_case, on_bugs);
    });
  }
  for (Runner* other : others) {
    threads.push_back(
        std::async(std::launch::async, [&, other] { work(*other, on_case, on_bugs); }));
  }
  for (std::future<void>& thread : threads) thread.get();
  if (!guide_) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& [index, result] : unlearned_) guide_->learn(result.first, result.second);
  tally_.corpus = guide_->corpus_size();
}

// In rounds, since what one case is shrunk to may show that others have another cause.
void Campaign::shrink_bugs(const Look& on_bugs) {
  // An old release has so many that they would take hours.
  const auto deadline =
      std::chrono::steady_clock::now() + std::max<Duration>(tally_.elapsed, least_time_to_shrink);
  const auto is_late = [&] { return std::chrono::steady_clock::now() > deadline; };
  while (!is_late()) {
    std::vector<const Bug*> waiting = triage_.bugs();
    std::erase_if(waiting, [](const Bug* bug) { return bug->state != Bug::State::unshrunk; });
    if (waiting.empty()) return;
    std::vector<Failure> failures;
    failures.reserve(waiting.size());
    for (const Bug* bug : waiting) failures.push_back(bug->failure);
    ordered_loop(
        std::ssize(waiting), options_.jobs,
        [&](int64_t i) { return is_late() ? std::nullopt : std::optional(shrunk(failures[i])); },
        [&](int64_t i, const std::optional<Failure>& result) {
          if (!result) return;
          const std::scoped_lock lock(mutex_);
          triage_.take_shrunk(*waiting[i], *result);
          on_bugs(tally_, triage_);
        });
  }
}

void Campaign::look(const Look& at) const {
  const std::scoped_lock lock(mutex_);
  at(tally_, triage_);
}

void Campaign::work(Runner& runner, const Look& on_case, const Look& on_bugs) {
  try {
    while (const std::optional<Case> next = next_case()) {
      const std::optional<Trial> trial = runner.try_run(next->document, is_repeated(next->index));
      const std::scoped_lock lock(mutex_);
      tally_.lost_workers += trial ? 0 : 1;
      take(*next, trial.value_or(Trial{.message = "its worker was lost"}), on_bugs);
      on_case(tally_, triage_);
      if (!trial) return;
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    options_.cases = 0;  // The others may be waiting for this one's case.
    has_result_.notify_all();
    throw;
  }
}

std::optional<Campaign::Case> Campaign::next_case() {
  std::unique_lock lock(mutex_);
  has_result_.wait(lock, [&] {
    return is_over() || !guide_ || next_ < lag_ || unlearned_.contains(next_ - lag_);
  });
  if (is_over()) return std::nullopt;
  const int64_t index = next_++;
  if (!guide_) {
    lock.unlock();
    return Case{index, generate_case(options_.seed, index, {.config = options_.config})};
  }
  if (const auto due = unlearned_.extract(index - lag_))
    guide_->learn(due.mapped().first, due.mapped().second);
  tally_.corpus = guide_->corpus_size();
  return Case{index, guide_->draw(index)};
}

void Campaign::take(const Case& finished, Trial trial, const Look& on_bugs) {
  const auto& [index, document] = finished;
  // A case that is refused has tested nothing, and must not count as if it had.
  if (!trial.is_valid) trial = {harness::Verdict::fail, "generator", trial.message};
  count(trial, is_repeated(index));
  if (guide_) unlearned_.try_emplace(index, document, trial);
  has_result_.notify_all();
  if (trial.verdict != harness::Verdict::fail) return;
  const FeatureSet features = features_of(document);
  const auto explains = [&](const Cause& it) { return it.explains(trial.symptom(), features); };
  if (std::ranges::none_of(options_.baseline, explains)) has_failed_ = true;
  trial.branches = {};
  const Bug& bug = triage_.add({index, tally_.elapsed, {document, trial}, features});
  if (bug.cases[0].index == index) on_bugs(tally_, triage_);
}

bool Campaign::is_over() const {
  return (options_.cases && next_ >= *options_.cases) ||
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
    ++tally_.obstacles[trial.message];
  }
  for (const std::string& name : trial.situations) ++tally_.coverage.at(name);
  tally_.branches.insert(trial.branches.begin(), trial.branches.end());
}

Failure Campaign::shrunk(Failure failure) const {
  return shrink_in_worker(std::move(failure), options_.target, options_.shrinking_time,
                          options_.config.has_value());
}

Failure shrink_in_worker(Failure failure, const std::string& target, Duration limit,
                         bool holds_config) {
  Worker worker(time_limit, target);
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
