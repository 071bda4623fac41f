#include "engine/reducer.h"

#include <array>
#include <utility>

namespace shardsim::engine {

void Reducer::add(Parameter& parameter, Gradient gradient) {
  parameter.used = parameter.used || gradient.owner != nullptr;
  const int64_t numel = parameter.layout.numel;
  if (numel == 0) return;
  if (!gradient.owner) context_.report(Event::gradient_missing);
  const DType wire_dtype = context_.quantizes_gradients()
                               ? DType::byte
                               : context_.config.precision.communication.value_or(parameter.dtype);
  const int64_t max_numel = context_.config.zero.reduce_bucket_numel;
  Bucket& bucket = buckets_[wire_dtype];
  if (bucket.numel + numel > max_numel) send(wire_dtype);
  bucket.parameters.push_back(&parameter);
  bucket.gradients.push_back(gradient.values);
  bucket.owners.push_back(std::move(gradient.owner));
  bucket.numel += numel;
  if (bucket.numel < max_numel) return;
  context_.report(bucket.numel == max_numel ? Event::bucket_exactly_full
                                            : Event::gradient_larger_than_bucket);
  send(wire_dtype);
}

void Reducer::finish() {
  for (const auto& [wire_dtype, bucket] : buckets_) send(wire_dtype);
  finish_reduction();
}

void Reducer::send(DType wire_dtype) {
  Bucket bucket = std::exchange(buckets_.at(wire_dtype), {});
  if (bucket.parameters.empty()) return;
  finish_reduction();
  flight_ = wire_dtype == DType::byte
                ? start_quantized_reduction(context_, bucket.parameters, bucket.gradients)
                : start_reduce_scatter(context_, bucket.parameters, bucket.gradients, wire_dtype);
  in_flight_ = std::move(bucket.parameters);
}

void Reducer::finish_reduction() {
  if (!flight_) return;
  const ConstElements row = flight_->finish();
  std::vector<std::array<ConstElements, 2>> terms;
  terms.reserve(in_flight_.size());
  std::vector<kernels::SumItem> sums;
  int64_t column = 0;
  for (Parameter* parameter : in_flight_) {
    const int64_t numel = parameter->layout.shard_numel();
    if (parameter->gradient.empty()) {
      parameter->gradient = {context_.memory, numel,
                             context_.config.precision.accumulation.value_or(parameter->dtype),
                             MemoryKind::gradient};
    }
    const bool accumulates = std::exchange(parameter->has_reduced_gradient, true);
    terms.push_back({row.slice(column, numel), parameter->gradient.elements()});
    sums.push_back(
        {std::span(terms.back()).first(accumulates ? 2 : 1), parameter->gradient.elements()});
    column += numel;
  }
  context_.kernels.sum(sums);
  flight_.reset();
}

}  // namespace shardsim::engine
