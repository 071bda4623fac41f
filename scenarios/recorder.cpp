#include "scenarios/recorder.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::scenarios {

Recording::Recording(const Scenario& scenario) : scenario(scenario) {
  for (const models::ParameterSpec& parameter : scenario.parameters()) {
    positions.emplace(parameter.name, positions.size());
  }
}

void Recorder::on_phase(int64_t /*step*/, Phase phase) {
  phase_ = phase;
}

void Recorder::on_pin(std::span<const std::string_view> names) {
  Request& request = observation().requests.emplace_back(Request{.phase = phase_});
  pinned_bytes_ = 0;
  for (const std::string_view name : names) {
    const int position = request.parameters.emplace_back(recording_.positions.at(name));
    pinned_bytes_ += recording_.scenario.parameters()[position].numel() * int64_t{sizeof(float)};
  }
}

void Recorder::on_use(const ParameterUse& use) {
  const int position = recording_.positions.at(use.name);
  cluster_.note_read(rank_, std::as_bytes(use.values), use.name);
  if (recording_.listener == nullptr) return;
  recording_.listener->on_use(rank_, position, use);
  const int64_t cached_bytes = cluster_.memory_usage(rank_)[MemoryKind::gathered] - pinned_bytes_;
  if (cached_bytes > observation().cache_peak.bytes)
    observation().cache_peak = {cached_bytes, position};
}

void Recorder::on_shard(const ShardView& shard) {
  const int position = recording_.positions.at(shard.name);
  const int64_t numel = recording_.scenario.parameters()[position].numel();
  const auto place = [&](std::span<const float> part, std::vector<float>& whole) {
    if (part.empty()) return;
    if (shard.offset < 0 || shard.offset + std::ssize(part) > numel) {
      throw std::out_of_range(concat("a shard of '", shard.name, "' lies outside the parameter"));
    }
    whole.resize(numel, std::nanf(""));
    std::ranges::copy(part, whole.begin() + shard.offset);
  };

  const std::scoped_lock lock(recording_.state_mutex);
  Observation& observed = recording_.observation;
  OptimizerState& optimizer = observed.state.optimizer[position];
  place(shard.weight, observed.state.weights[position]);
  place(shard.first_moment, optimizer.first_moment);
  place(shard.second_moment, optimizer.second_moment);
  optimizer.updates = std::max(optimizer.updates, shard.updates);
  if (shard.has_gradient) {
    auto& gradient = observed.gradients[position];
    if (!gradient) gradient.emplace();
    place(shard.gradient, *gradient);
  }
}

}  // namespace shardsim::scenarios
