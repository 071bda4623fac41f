#include <algorithm>

#include "harness/run.h"

namespace shardsim::harness {
namespace {

std::vector<sim::FiredFault> damage_in(const Observation& observed) {
  std::vector<sim::FiredFault> damage = observed.fired;
  std::erase_if(damage,
                [](const sim::FiredFault& firing) { return !damages_a_file(firing.fault.kind); });
  return damage;
}

}  // namespace

void Run::save(const Operation& operation) {
  Observation observed = target_.save(operation.name);
  Saved saved{job(), state_, damage_in(observed)};
  if (!completed(observed)) {
    interrupted_ = {operation.name, std::move(saved),
                    std::ranges::any_of(observed.ranks, &RankObservation::finished)};
    return;
  }
  if (checks_values()) check_unchanged_by_save(job(), state_, observed, results());
  checkpoints_.put(operation.name, std::move(saved));
  take_state(std::move(observed));
}

void Run::restart(const Operation& operation) {
  end_job();
  if (clean() && stopped_ && checks_values()) audit();
  stopped_ = true;
  const std::vector<std::string> tags =
      operation.from_newest ? checkpoints_.newest_first() : std::vector{operation.name};
  if (tags.empty()) {
    report_.stops.push_back({results().step, {}, "no_checkpoint", "no save was completed"});
  }
  for (const std::string& tag : tags) {
    if (!clean() || try_restart(operation, tag)) return;
    end_job();
  }
}

bool Run::try_restart(Operation operation, const std::string& tag) {
  const Saved* saved = checkpoints_.find(tag);
  operation.name = tag;
  timeline_.restart(operation, saved != nullptr ? saved->job : job());
  results().step = job().step;
  activity_ = "restart";
  Observation observed = target_.restart(operation);
  running_ = true;
  checkpoints_.note_damage(tag, damage_in(observed));

  if (saved == nullptr || !saved->damage.empty()) {
    if (note_faults(observed, Refusal::of(tag, saved))) return true;
    if (check_load(tag, saved, observed, results())) return true;
    Stop& stop = report_.stops.emplace_back(
        Stop{results().step, {}, "no_checkpoint", observed.ranks[0].error});
    if (saved != nullptr) {
      stop.ranks = {saved->damage[0].fault.rank};
      stop.cause = name_of(saved->damage[0].fault.kind);
    }
    return false;
  }
  if (completed(observed)) {
    stopped_ = false;
    if (checks_values()) check_restored(job(), saved->state, observed, results());
    situations_.after_restart(saved->job, job(), tag,
                              operation.from_newest && tag != checkpoints_.newest_first()[0]);
    take_state(std::move(observed));
  }
  return true;
}

void Run::end_job() {
  if (!std::exchange(running_, false)) return;
  activity_ = "end";
  const Observation observed = target_.stop();
  if (completed(observed)) check_memory_returned(job(), observed, results());
}

void Run::audit() {
  if (auto cut_short = std::exchange(interrupted_, std::nullopt)) {
    auto& [tag, saved, acknowledged] = *cut_short;
    const bool committed = check_interrupted_save(tag, checkpoints_.find(tag), saved, acknowledged,
                                                  inspect(tag), results());
    situations_.after_interrupted_save(committed);
    if (committed) checkpoints_.put(tag, std::move(saved));
  }
  for (const std::string& tag : checkpoints_.newest_first()) {
    if (clean()) check_survived(tag, checkpoints_.find(tag), inspect(tag), results());
  }
}

Observation Run::inspect(const std::string& tag) {
  Observation observed = target_.inspect(tag);
  target_.stop();
  return observed;
}

}  // namespace shardsim::harness
