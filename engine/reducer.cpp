#include "engine/reducer.h"

#include <array>
#include <utility>

namespace shardsim::engine {

void Reducer::add(Parameter& parameter, Gradient gradient) {
  parameter.used = parameter.used || gradient.owner != nullptr;
  const int64_t numel = parameter.layout.numel;
  if (numel == 0) return;
  if (bucket_numel_ + numel > max_bucket_numel_) send_bucket();
  bucket_.push_back(&parameter);
  gradients_.push_back(std::move(gradient));
  bucket_numel_ += numel;
  if (bucket_numel_ >= max_bucket_numel_) send_bucket();
}

void Reducer::finish() {
  send_bucket();
  land();
}

void Reducer::send_bucket() {
  if (bucket_.empty()) return;
  land();
  Communicator& communicator = context_.communicator;
  const RankGroup world = communicator.world();

  std::vector<kernels::WireItem<const float>> items;
  int64_t row_numel = 0;
  for (size_t i = 0; i < bucket_.size(); ++i) {
    items.push_back({gradients_[i].values, row_numel, bucket_[i]->layout.shard_numel()});
    row_numel += items.back().shard_numel;
  }
  Flight& flight = flight_.emplace(
      Flight{.parameters = std::exchange(bucket_, {}),
             .wire = {context_.memory, row_numel * world.size, MemoryKind::communication}});
  // Divided before the sum, which then cannot overflow where the mean would not.
  context_.kernels.pack(items, {flight.wire.data(), world.size, row_numel},
                        1 / static_cast<float>(world.size));
  gradients_.clear();
  bucket_numel_ = 0;

  float* own_row = flight.wire.data() + communicator.rank() * row_numel;
  flight.own_row = own_row;
  flight.ticket = communicator.start({.kind = CollectiveKind::reduce_scatter,
                                      .group = world,
                                      .count = row_numel,
                                      .input = flight.wire.data(),
                                      .output = own_row,
                                      .purpose = "gradients",
                                      .parameters = names_of(flight.parameters)});
}

void Reducer::land() {
  if (!flight_) return;
  context_.communicator.wait(flight_->ticket);
  std::vector<std::array<const float*, 2>> terms;
  terms.reserve(flight_->parameters.size());
  std::vector<kernels::SumItem> sums;
  const float* piece = flight_->own_row;
  for (Parameter* parameter : flight_->parameters) {
    const bool accumulates = std::exchange(parameter->has_reduced_gradient, true);
    terms.push_back({piece, parameter->gradient.data()});
    sums.push_back(
        {std::span(terms.back()).first(accumulates ? 2 : 1), parameter->gradient.span()});
    piece += parameter->gradient.numel();
  }
  context_.kernels.sum(sums);
  flight_.reset();
}

}  // namespace shardsim::engine
