#include "property_tests/triage.h"

#include <algorithm>

namespace shardsim::fuzz {
namespace {

using State = Bug::State;

// A bug that can be reached in many ways must not be shrunk for each of them. The last one of a
// symptom takes all the cases that are left, and needs only what they all have.
constexpr int64_t max_bugs_of_a_symptom = 6;

void insert(Bug& bug, FailedCase failed) {
  const auto place = std::ranges::upper_bound(bug.cases, failed.index, {}, &FailedCase::index);
  if (place == bug.cases.begin() && bug.state != State::shrunk) bug.failure = failed.failure;
  if (bug.state != State::established) {
    bug.cause.needs = common_to(bug.cause.needs, failed.features);
  }
  bug.cases.insert(place, std::move(failed));
}

}  // namespace

const Bug& Triage::add(FailedCase failed) {
  const std::string symptom = failed.failure.trial.symptom();
  Bug* bug = explanation_of(symptom, failed.features);
  for (Bug& other : bugs_) {
    // Each stage has code of its own, and a campaign may end before it has shrunk anything.
    const bool is_alike =
        other.cause.symptom == symptom && stage_in(other.cause.needs) == stage_in(failed.features);
    if (bug == nullptr && other.state == State::unshrunk && is_alike) bug = &other;
  }
  if (bug == nullptr) bug = &bugs_.emplace_back(Bug{.cause = {symptom, failed.features}});
  insert(*bug, std::move(failed));
  return *bug;
}

void Triage::take_shrunk(const Bug& bug, Failure shrunk) {
  const auto place = std::ranges::find(bugs_, &bug, [](const Bug& it) { return &it; });
  const std::string symptom = bug.cause.symptom;
  std::vector<FailedCase> cases = std::move(place->cases);
  bugs_.erase(place);

  // Shrinking may have made what an earlier cause needs, such as a parameter without elements.
  const FeatureSet features = features_of(shrunk.scenario);
  const Cause own{symptom, common_to(features, cases[0].features)};
  Bug* taker = explanation_of(symptom, features);
  if (taker == nullptr) taker = &bugs_.emplace_back(Bug{State::shrunk, own, std::move(shrunk)});
  const bool is_last = std::ranges::count_if(bugs_, [&](const Bug& it) {
                         return it.state == State::shrunk && it.cause.symptom == symptom;
                       }) >= max_bugs_of_a_symptom;
  // Of a case that did not fail again, or was not shrunk to the end, little is known.
  const bool takes_all = taker->state == State::shrunk && (is_last || !taker->failure.is_minimal);
  for (FailedCase& failed : cases) {
    if (takes_all || own.explains(symptom, failed.features)) {
      insert(*taker, std::move(failed));
    } else {
      add(std::move(failed));
    }
  }
}

std::vector<const Bug*> Triage::bugs() const {
  std::vector<const Bug*> sorted;
  for (const Bug& bug : bugs_) sorted.push_back(&bug);
  std::ranges::sort(sorted, {}, [](const Bug* it) { return it->cases[0].index; });
  return sorted;
}

Bug* Triage::explanation_of(const std::string& symptom, const FeatureSet& features) {
  const auto explains = [&](const Cause& cause) { return cause.explains(symptom, features); };
  const auto cause = std::ranges::find_if(established_, explains);
  for (Bug& bug : bugs_) {
    const bool is_it = cause != established_.end()
                           ? bug.state == State::established && bug.cause.text() == cause->text()
                           : bug.state == State::shrunk && explains(bug.cause);
    if (is_it) return &bug;
  }
  return cause != established_.end() ? &bugs_.emplace_back(Bug{State::established, *cause})
                                     : nullptr;
}

}  // namespace shardsim::fuzz
