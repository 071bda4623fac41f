#include "harness/checks/recovery.h"

#include <cctype>

#include "harness/checks/checks.h"
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

bool names_rank(const std::string& message, int rank) {
  const std::string name = concat("rank ", rank);
  for (size_t at = message.find(name); at != std::string::npos; at = message.find(name, at + 1)) {
    if (std::isdigit(static_cast<unsigned char>(message[at + name.size()])) == 0) return true;
  }
  return false;
}

template <typename Accepts>
void require_errors(const Observation& observed, const std::string& expectation, Results& results,
                    const Accepts& accepts) {
  std::vector<int> wrong;
  for (int rank = 0; rank < std::ssize(observed.ranks); ++rank) {
    const RankObservation& own = observed.ranks[rank];
    const bool stood_in = observed.stand_ins > 0 && !own.finished && own.error.empty();
    if (!stood_in && !accepts(rank, own.error)) wrong.push_back(rank);
  }
  results.count(Check::recovery, std::ssize(observed.ranks));
  if (wrong.empty()) return;
  const std::string& error = observed.ranks[wrong[0]].error;
  const std::string message =
      concat(expectation, "\nrank ", wrong[0], error.empty() ? " went on" : " said: ", error);
  results.add(Check::recovery, std::move(wrong), "", message);
}

// At the size at which it was loaded.
Results differences(const Saved& saved, const Observation& loaded) {
  Job job = saved.job;
  job.topology.ranks = static_cast<int>(loaded.ranks.size());
  Results results;
  check_restored(job, saved.state, loaded, results);
  return results;
}

}  // namespace

Refusal Refusal::of(const std::string& tag, const Saved* saved) {
  if (saved == nullptr) return {.files = {tag + "/manifest.json"}, .absent = true};
  Refusal refusal;
  for (const sim::FiredFault& firing : saved->damage) refusal.files.push_back(firing.file);
  return refusal;
}

bool Refusal::is_given_by(const std::string& error) const {
  const auto says = [&](const std::string& text) { return error.find(text) != std::string::npos; };
  // Half a manifest is not an absent one.
  return std::ranges::any_of(files, says) && (!absent || says("No such file"));
}

void check_stop(const Job& job, const Observation& observed, const Refusal& due, Results& results) {
  std::vector<int> culprits;
  for (const sim::FiredFault& firing : observed.fired) {
    if (stops_the_job(firing.fault.kind)) culprits.push_back(firing.fault.rank);
  }
  // The errors and the time-out are what was asked for. A misused buffer is not.
  Observation unasked{.incidents = observed.incidents,
                      .ranks = std::vector<RankObservation>(observed.ranks.size())};
  std::erase_if(unasked.incidents, [](const sim::Incident& incident) {
    return incident.kind == sim::Incident::Kind::error ||
           incident.kind == sim::Incident::Kind::hang;
  });
  check_incidents(job, unasked, results);

  require_errors(
      observed,
      concat("every rank should stop with an error that names rank ", join(culprits, " or ")),
      results, [&](int rank, const std::string& error) {
        if (due.is_given_by(error)) return true;
        return !error.empty() && std::ranges::any_of(culprits, [&](int culprit) {
          return culprit == rank || names_rank(error, culprit);
        });
      });
}

void check_skip(const Job& job, const Observation& observed, Results& results) {
  results.count(Check::recovery, job.dp());
  std::vector<int> wrong = ranks_where(job, [&](int rank) {
    const StepSummary& summary = observed.ranks[rank].summary;
    return !summary.skipped || std::isfinite(summary.gradient_norm);
  });
  if (!wrong.empty()) {
    results.add(Check::recovery, std::move(wrong), "",
                "a gradient was not finite, but the step was not skipped");
  }
}

bool check_load(const std::string& tag, const Saved* saved, const Observation& observed,
                Results& results) {
  const Refusal due = Refusal::of(tag, saved);
  const std::string expectation =
      due.files.empty()
          ? concat("'", tag, "' was saved whole, and should load")
          : concat("every rank should refuse '", tag, "', naming ", join(due.files, " or "));
  require_errors(observed, expectation, results, [&](int /*rank*/, const std::string& error) {
    return due.files.empty() ? error.empty() : due.is_given_by(error);
  });
  return observed.incidents.empty();
}

void check_survived(const std::string& tag, const Saved* saved, const Observation& loaded,
                    Results& results) {
  if (!check_load(tag, saved, loaded, results) || saved == nullptr) return;
  for (const Finding& finding : differences(*saved, loaded).findings) {
    results.add(Check::recovery, finding.ranks, finding.parameter,
                concat("'", tag, "' is no longer what was saved\n", finding.message));
  }
}

bool check_interrupted_save(const std::string& tag, const Saved* earlier, const Saved& attempted,
                            bool acknowledged, const Observation& loaded, Results& results) {
  const std::string& error = loaded.ranks[0].error;
  const bool committed =
      acknowledged ||
      (error.empty() ? attempted.damage.empty() && differences(attempted, loaded).findings.empty()
                     : Refusal::of(tag, &attempted).is_given_by(error));
  check_survived(tag, committed ? &attempted : earlier, loaded, results);
  return committed;
}

}  // namespace shardsim::harness
