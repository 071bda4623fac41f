#include "sim/faults/trigger.h"

#include <algorithm>
#include <utility>

namespace shardsim::sim {
namespace {

// And not the saves, restarts and changes that come before it and share its number.
bool means_the_step_itself(const Fault& fault) {
  if (const auto* kind = std::get_if<CollectiveKind>(&fault.at)) {
    return *kind != CollectiveKind::broadcast;
  }
  return std::holds_alternative<std::monostate>(fault.at) && !fault.kind->affects_only_files();
}

}  // namespace

Trigger::Trigger(int rank, std::span<const Fault> faults, Survey survey)
    : rank_(rank), survey_(std::move(survey)) {
  for (size_t i = 0; i < faults.size(); ++i) {
    if (faults[i].rank == rank) pending_.push_back({{i, faults[i]}});
  }
}

void Trigger::begin(int64_t step, int64_t other_step) {
  steps_ = {step, other_step};
  phase_.reset();
  fired_.clear();
  for (Pending& each : pending_) each.armed = false;
}

const FaultKind* Trigger::on_call(const Injection& call) {
  for (Pending& each : pending_)
    each.armed = each.armed || reaches(each.firing.fault, call.collective);
  if (survey_) survey_(rank_, calls_, call.call);
  ++calls_;
  ++calls_by_step_[steps_[0]];
  if (steps_[1] != steps_[0]) ++calls_by_step_[steps_[1]];

  const auto due = std::ranges::find_if(pending_, [&](const Pending& each) {
    return each.armed && each.firing.fault.kind->can_fire_at(call.call);
  });
  if (due == pending_.end()) return nullptr;
  FiredFault& firing = fired_.emplace_back(due->firing);
  firing.file = call.file;
  pending_.erase(due);
  return firing.fault.kind;
}

void Trigger::on_rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  for (FiredFault& firing : fired_) {
    if (firing.file == from) firing.file = to;
  }
}

bool Trigger::reaches(const Fault& fault, const Collective* collective) const {
  if (fault.step && std::ranges::count(steps_, *fault.step) == 0) return false;
  if (fault.step && means_the_step_itself(fault) && !in_pass() && phase_ != Phase::optimizer) {
    return false;
  }
  if (const auto* kind = std::get_if<CollectiveKind>(&fault.at)) {
    return collective != nullptr && collective->kind == *kind;
  }
  if (const auto* phase = std::get_if<Phase>(&fault.at)) return phase_ == *phase;
  const auto* index = std::get_if<int64_t>(&fault.at);
  if (index == nullptr || !fault.step) return index == nullptr || *index == calls_;
  return *index == (calls_by_step_.contains(*fault.step) ? calls_by_step_.at(*fault.step) : 0);
}

}  // namespace shardsim::sim
