// A save changes nothing, and a load restores exactly what was saved. A step that is taken again
// from the same state and at the same size gives the same bits.
#include <iomanip>
#include <ranges>
#include <set>

#include "harness/checks/state.h"
#include "harness/observations/digest.h"

namespace shardsim::harness {
namespace {

// True if they are the same.
bool compare_snapshots(const Snapshot& found, const Snapshot& expected, std::string message,
                       Results& results) {
  results.count();
  std::vector<int> ranks;
  std::optional<Snapshot::Checksum> first;
  for (int rank = 0; rank < std::ssize(found.checksums); ++rank) {
    const std::set own(found.checksums[rank].begin(), found.checksums[rank].end());
    const std::vector<Snapshot::Checksum>& due = expected.checksums[rank];
    const auto lacking =
        std::ranges::find_if(due, [&](const auto& it) { return !own.contains(it); });
    if (lacking != due.end() || own.size() != due.size()) ranks.push_back(rank);
    if (lacking != due.end() && !first) first = *lacking;
  }
  if (ranks.empty()) return true;
  const auto [parameter, part, checksum] = first.value_or(Snapshot::Checksum());
  message += first ? "\nits " + part + " differs" : "\nit has more state";
  if (std::isfinite(found.loss) && std::isfinite(expected.loss)) {
    message += found.loss == expected.loss
                   ? "\nthe loss is the same, so look at the schedule and the optimizer's state"
                   : concat(std::setprecision(9), "\nthe loss is ", found.loss, ", expected ",
                            expected.loss, ", so look at the place in the data and the generators");
  }
  results.add(std::move(ranks), parameter, message);
  return false;
}

void check_restored(const Job& job, const ResumedScript& script, Results& results) {
  const auto& [saved, restored] = std::tie(script.saved_state, script.restored_state);
  if (!saved || !restored || saved->weights.size() != restored->weights.size()) {
    results.undecided =
        "without an undisturbed run, a restart is judged by its values, and it showed none";
    return;
  }
  const Observation observed{
      .ranks = std::vector(job.dp(), RankObservation{.progress = restored->progress}),
      .state = *restored};
  check_same_state(job, *saved, observed, "restored", results);
}

void check_resumed(const Job& job, const ResumedScript& script, Results& results) {
  const auto& [loaded, restarted] = std::tie(script.loaded, script.restarted);
  results.step = script.saved;
  if (script.refusal) return;
  if (!script.undisturbed || script.is_resized) return check_restored(job, script, results);
  const std::vector<Snapshot>& undisturbed = *script.undisturbed;
  if (!std::ranges::equal(script.killed, undisturbed | std::views::take(script.killed.size()), {},
                          &Snapshot::checksums, &Snapshot::checksums)) {
    results.undecided = "two runs of the script differ before the save; seed it by constants";
    return;
  }
  const auto after_save = std::ranges::find_if(
      undisturbed, [&](const Snapshot& it) { return it.steps > script.saved; });
  const std::span<const Snapshot> due(after_save, undisturbed.end());

  if (!loaded && restarted.size() == undisturbed.size() && due.size() < undisturbed.size()) {
    results.undecided = "started again, the script began from the first step and not from its save";
    return;
  }
  if (loaded && after_save != undisturbed.begin() &&
      !compare_snapshots(*loaded, after_save[-1], "the load did not restore what was saved",
                         results)) {
    return;
  }
  for (size_t i = 0; i < std::min(due.size(), restarted.size()); ++i, ++results.step) {
    if (!compare_snapshots(restarted[i], due[i],
                           "after the restart, a step is not that of the undisturbed run", results))
      return;
  }
  if (restarted.size() != due.size()) {
    results.add(all_ranks(job), "",
                concat("the restarted job took ", count_of(std::ssize(restarted), "step"),
                       ", and the undisturbed one ", due.size(), " after its save"));
  } else if (due.empty() && !loaded) {
    results.undecided = "no step follows the save, so there is nothing to compare";
  }
}

class ResumeCheck final : public Check {
 public:
  void judge(const CheckInput& input, Results& results) override {
    judge_comparisons(input, results);
    if (input.expected.resumed && results.is_clean())
      check_resumed(input.job, *input.expected.resumed, results);
    has_checkpoint_ = has_checkpoint_ || input.is(Activity::save);
    if (!input.has_values || input.job.is_script) return;
    if (input.is(Activity::save)) {
      check_same_state(input.job, input.before, input.observed, "saved", results);
    } else if (input.is(Activity::load)) {
      check_same_state(input.job, input.expected.checkpoint->state, input.observed, "restored",
                       results);
    } else if (input.is(Activity::step) && has_checkpoint_ && !input.has_spoiled_gradient &&
               results.is_clean()) {
      check_repeat(input.job, input.before, input.observed, results);
    }
    note_activity(input);
  }

 private:
  // DeepSpeed's qwZ leaves a persistent parameter exact until something releases it, so what has
  // run since the last step or load decides which weights are quantized.
  void note_activity(const CheckInput& input) {
    if (input.is(Activity::step) || input.is(Activity::load)) {
      has_released_ = false;
    } else if (input.job.conventions.quantizes_messages && input.job.config.quantization.weights) {
      has_released_ =
          has_released_ || input.is(Activity::evaluation) || input.is(Activity::export_model);
    }
  }

  void check_repeat(const Job& job, const State& before, const Observation& observed,
                    Results& results) {
    Digest start;
    start.add(before);
    Digest result;
    result.add(observed);
    const auto [first, is_new] = digests_.try_emplace(
        concat(job.dp(), " ", job.step, " ", job.cursor, " ", before.progress.applied_steps, " ",
               before.progress.loss_scale.value, " ", start.hex(), " ", before.structure,
               has_released_),
        result.hex());
    if (is_new) return;
    results.count();
    if (first->second == result.hex()) return;
    results.add(
        all_ranks(job), "",
        "from the same state and at the same size, this step gave other bits before the restart");
  }

  bool has_checkpoint_ = false;
  bool has_released_ = false;
  std::map<std::string, std::string> digests_;  // By all that decides a step.
};

}  // namespace

CheckKind resume_check() {
  return {.name = "resume",
          .make = std::make_unique<ResumeCheck>,
          .needs_values = false,
          .suffices = true};
}

}  // namespace shardsim::harness
