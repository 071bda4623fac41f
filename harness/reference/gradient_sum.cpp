#include "harness/reference/gradient_sum.h"

#include <algorithm>
#include <utility>

#include "harness/reference/blocks.h"
#include "harness/reference/reference.h"

namespace shardsim::harness {
namespace {

// qgZ's codes are the multiples of a step of largest / 7, so zero and both extremes are exact. The
// value's size is in [low, high]. To scale, code and decode it takes 8 roundings at most.
double quantization_error(double low, double high, double largest) {
  constexpr double smallest_scalable = 8 / double{std::numeric_limits<float>::max()};
  return std::min({largest / 14, high, largest - low}) + 0x1p-21 * largest +
         std::min(high, smallest_scalable);
}

// Moves the values into the receiver's sum, through the quantizer.
void send(const Job& job, std::span<float> values, std::span<float> sum) {
  pass_through_quantizer(job, values, 7);
  for (size_t i = 0; i < values.size(); ++i) sum[i] += std::exchange(values[i], 0);
}

}  // namespace

GradientSum::GradientSum(const Job& job, const models::ParameterSpec& parameter,
                         int64_t first_micro_batch)
    : job_(job),
      follows_our_qgz_(job.quantizes_gradients() && !job.conventions.quantizes_messages),
      deepspeeds_qgz_(QuantizedNodeSum::of(job, parameter)),
      accumulator_type_(job.config.precision.accumulation.value_or(parameter.dtype)),
      wire_(follows_our_qgz_ ? DType::f32
                             : job.config.precision.communication.value_or(parameter.dtype)),
      accumulator_(accumulator_type_),
      // 1/dp rounded, that product, and the additions over ranks and micro-batches.
      fp32_share_(relative_bound<float>(job.dp() + job.config.accumulation_steps)),
      sum_{std::vector<double>(parameter.numel()), std::vector<float>(parameter.numel())},
      node_sum_(follows_our_qgz_ ? parameter.numel() : 0),
      node_bound_(node_sum_.size()),
      first_hop_(node_sum_.size()),
      second_hop_(node_sum_.size()) {
  sum_.starts_late = first_micro_batch > 0;
  sum_.quantized.resize(node_sum_.size());
  if ((job.sums_on_the_wire || deepspeeds_qgz_) && wire_.unit > 0) sizes_.resize(parameter.numel());
}

void GradientSum::add(std::span<const float> gradient, int copies) {
  deepspeeds_qgz_ ? deepspeeds_qgz_->add(gradient) : add_term(gradient, copies);
}

void GradientSum::add_term(std::span<const float> gradient, int copies) {
  const double weight = 1.0 / job_.dp();
  double largest = largest_term_;
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double term = weight * gradient[i];
    const double size = std::abs(term);
    sum_.mean[i] += copies * term;
    sum_.bound[i] += static_cast<float>(copies * (fp32_share_ * size + wire_.error(size)));
    largest = std::max(largest, size);
  }
  if (job_.conventions.narrows_first) {
    for (size_t i = 0; i < gradient.size(); ++i) {
      const double size = std::abs(gradient[i]);
      sum_.bound[i] += static_cast<float>(copies * weight * wire_.error(size) * (1 + wire_.unit));
      sum_.may_overflow = sum_.may_overflow || size > wire_.largest;
    }
  }
  if (job_.conventions.sums_locally || deepspeeds_qgz_) add_local_roundings(gradient, copies);
  largest_term_ = largest;
  has_terms_ = true;
  for (size_t i = 0; i < sizes_.size(); ++i) sizes_[i] += weight * std::abs(gradient[i]);
  if (follows_our_qgz_) add_quantized(gradient);
}

// A term is in each of its rank's running sums, and is divided before and after it is sent. The sum
// over ranks may come before the division.
void GradientSum::add_local_roundings(std::span<const float> gradient, int copies) {
  const int passes = job_.config.accumulation_steps;
  const double unit = std::max(accumulator_.unit, relative_bound<float>(1));
  const double share = std::expm1((passes + 1) * unit + 3 * wire_.unit) / job_.dp();
  const double floor = (passes + 1) * accumulator_.underflow + 3 * wire_.underflow;
  const double limit = std::min(accumulator_.largest, wire_.largest) * job_.conventions.predivisor /
                       job_.dp() / passes;
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double size = std::abs(gradient[i]);
    sum_.bound[i] += static_cast<float>(copies * (share * size + std::min(size, floor)));
    sum_.may_overflow = sum_.may_overflow || size > limit;
  }
}

void GradientSum::add_quantized(std::span<const float> gradient) {
  std::vector<float> sent(gradient.begin(), gradient.end());
  for (float& value : sent) value *= 1 / static_cast<float>(job_.dp());
  send(job_, sent, first_hop_);

  const double weight = 1.0 / job_.dp();
  for_each_block(job_, std::ssize(sum_.mean), [&](int64_t begin, int64_t end) {
    double largest = 0;
    for (int64_t i = begin; i < end; ++i) {
      largest = std::max(largest, weight * std::abs(gradient[i]));
    }
    for (int64_t i = begin; i < end; ++i) {
      const double size = weight * std::abs(gradient[i]);
      node_sum_[i] += weight * gradient[i];
      node_bound_[i] += quantization_error(size, size, largest) + fp32_share_ * size;
    }
  });
}

void GradientSum::end_node() {
  if (deepspeeds_qgz_) add_term(deepspeeds_qgz_->take(), 1);
  if (!follows_our_qgz_) return;
  send(job_, first_hop_, second_hop_);
  for_each_block(job_, std::ssize(sum_.mean), [&](int64_t begin, int64_t end) {
    const auto slack = [&](int64_t i) { return node_bound_[i] * (1 + fp32_share_); };
    double largest = 0;
    for (int64_t i = begin; i < end; ++i) {
      largest = std::max(largest, std::abs(node_sum_[i]) + slack(i));
    }
    for (int64_t i = begin; i < end; ++i) {
      const double size = std::abs(node_sum_[i]);
      sum_.bound[i] += static_cast<float>(
          slack(i) + quantization_error(std::max(size - slack(i), 0.0), size + slack(i), largest));
    }
  });
  std::ranges::fill(node_sum_, 0);
  std::ranges::fill(node_bound_, 0);
}

// In any order there are dp - 1 additions, and no partial sum is larger than the terms' sizes and
// the errors so far. An addition whose result is too small to be normal is exact.
void GradientSum::round_each_sum() {
  const double growth = std::expm1((job_.dp() - 1) * wire_.unit);
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const double sent = std::exchange(sizes_[i], 0) * (1 + fp32_share_) * (1 + wire_.unit) +
                        job_.dp() * wire_.underflow;
    sum_.bound[i] += static_cast<float>(growth * sent);
    sum_.may_overflow = sum_.may_overflow || (1 + growth) * sent > wire_.largest;
  }
}

// A micro-batch's mean is rounded for the wire. It is the difference of two running sums, so each
// of those is charged for the micro-batches on both its sides.
void GradientSum::end_micro_batch(bool is_last) {
  sum_.ends_early = !std::exchange(has_terms_, false);
  round_each_sum();
  for (size_t i = 0; i < second_hop_.size(); ++i) {
    sum_.quantized[i] =
        reference_rounding(accumulator_type_, std::exchange(second_hop_[i], 0) + sum_.quantized[i]);
  }
  double largest = 0;
  for (size_t i = 0; i < sum_.mean.size(); ++i) {
    const double size = std::abs(sum_.mean[i]);
    double bound = sum_.bound[i];
    bound += wire_.error(size + bound);
    const bool narrows_twice = job_.conventions.narrows_first;
    if (narrows_twice) bound += accumulator_.error(size + bound);
    bound += accumulator_.error(size + bound);
    largest = std::max(largest, size + bound);
    if (!is_last) bound += wire_.error(size + bound);
    if (!is_last && narrows_twice) bound += accumulator_.error(size + bound);
    sum_.bound[i] = static_cast<float>(bound);
  }
  const double largest_mean = largest + std::exchange(largest_total_, largest);
  sum_.may_overflow = sum_.may_overflow || largest > accumulator_.largest ||
                      std::max(largest_mean, largest_term_) * (1 + fp32_share_) > wire_.largest ||
                      largest_term_ * job_.dp() > std::numeric_limits<float>::max();
}

ReferenceGradient GradientSum::finish() && {
  // The errors meet the roundings in fp32 too, and the bounds were themselves summed in fp32.
  const int64_t terms = (int64_t{2} * job_.dp() + 1) * job_.config.accumulation_steps;
  const double growth = (1 + fp32_share_) * (1 + relative_bound<float>(2 * terms));
  for (float& bound : sum_.bound) {
    bound = static_cast<float>(growth * bound + underflow_bound(terms));
  }
  return std::move(sum_);
}

}  // namespace shardsim::harness
