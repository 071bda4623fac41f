#include "harness/observations/recorder.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::harness {

void Recording::begin(const Job& expected, UseListener* uses) {
  job = &expected;
  listener = uses;
  positions.clear();
  for (const models::ParameterSpec& parameter : expected.parameters()) {
    positions.emplace(parameter.name, positions.size());
  }
  observation = {};
  observation.ranks.resize(expected.dp());
  observation.state.weights.resize(positions.size());
  observation.state.optimizer.resize(positions.size());
  observation.state.declared.resize(positions.size());
  observation.gradients.resize(positions.size());
}

void Recording::end(sim::Outcome outcome) {
  observation.incidents = std::move(outcome.incidents);
  observation.traffic = outcome.traffic;
  observation.collectives = outcome.collectives;
  observation.journals = std::make_shared<std::vector<sim::Journal>>(std::move(outcome.journals));
}

void Recorder::on_pin(std::span<const std::string_view> names) {
  Request& request = observation().requests.emplace_back(Request{.phase = phase_});
  pinned_bytes_ = 0;
  for (const std::string_view name : names) {
    const int position = request.parameters.emplace_back(recording_.positions.at(name));
    const models::ParameterSpec& parameter = recording_.job->parameters()[position];
    pinned_bytes_ += parameter.numel() * element_bytes(parameter.dtype);
  }
}

void Recorder::on_use(const ParameterUse& use) {
  if (before_use) before_use(use);
  if (recording_.listener == nullptr) return;
  const int position = recording_.positions.at(use.name);
  recording_.listener->on_use(rank_, position, use);
  const int64_t cached_bytes = usage_[MemoryKind::gathered] - pinned_bytes_;
  if (cached_bytes > observation().cache_peak.bytes) {
    observation().cache_peak = {cached_bytes, position};
  }
}

void Recorder::on_shard(const ShardView& shard) {
  const int64_t numel = numel_of(shard.shape);
  const auto place = [&](ConstElements part, std::vector<float>& whole) {
    if (part.empty()) return;
    if (shard.offset < 0 || shard.offset + part.numel > numel) {
      throw std::out_of_range(concat("a shard of '", shard.name, "' lies outside the parameter"));
    }
    whole.resize(numel, std::nanf(""));
    convert(part, std::span(whole).subspan(shard.offset));
  };

  const std::scoped_lock lock(recording_.state_mutex);
  Observation& observed = recording_.observation;
  if (!recording_.positions.contains(shard.name)) {
    observed.state.surplus.emplace(shard.name);
    return;
  }
  const int position = recording_.positions.at(shard.name);
  const Declaration declared{
      {shard.shape.begin(), shard.shape.end()}, shard.dtype, shard.trainable};
  // Where ranks disagree, one that is wrong must be the one that shows.
  const models::ParameterSpec& spec = recording_.job->parameters()[position];
  if (!observed.state.declared[position] ||
      declared != Declaration{spec.shape, spec.dtype, spec.trainable}) {
    observed.state.declared[position] = declared;
  }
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

void noting_errors(RankObservation& own, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    own.error = error.what();
    throw;
  }
}

void meet_the_others(Communicator& communicator, RankObservation& own) {
  if (!own.finished) return;
  noting_errors(own, [&] {
    communicator.run({.kind = CollectiveKind::all_reduce, .group = communicator.world()});
  });
}

}  // namespace shardsim::harness
