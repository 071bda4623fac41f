#include "scenarios/models/fused/probe_arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace shardsim::models::fused {
namespace {

struct Direction {
  // By the golden angle.
  Direction turned() const {
    static const Direction turn{std::cos(2 * std::numbers::pi * (2 - std::numbers::phi)),
                                std::sin(2 * std::numbers::pi * (2 - std::numbers::phi))};
    return {cos * turn.cos - sin * turn.sin, sin * turn.cos + cos * turn.sin};
  }

  double cos = 1;
  double sin = 0;
};

// visit(i, direction) of each multiple of the golden angle.
template <typename Visit>
void for_each_angle(size_t count, const Visit& visit) {
  static const auto table = [] {
    std::array<Direction, 4096> first;
    for (size_t i = 1; i < first.size(); ++i) first[i] = first[i - 1].turned();
    return first;
  }();
  for (size_t i = 0; i < std::min(count, table.size()); ++i) visit(i, table[i]);
  Direction direction = table.back();
  for (size_t i = table.size(); i < count; ++i) visit(i, direction = direction.turned());
}

}  // namespace

ProbeStep::ProbeStep(std::vector<float> parameter)
    : w_(std::move(parameter)),
      scale_(1 / std::sqrt(static_cast<double>(std::max<size_t>(w_.size(), 1)))) {
  for_each_angle(w_.size(), [&](size_t i, Direction angle) {
    const double scaled = scale_ * w_[i];
    on_cos_ += scaled * angle.cos;
    on_sin_ += scaled * angle.sin;
    on_itself_ += scaled * scaled;
  });
}

void ProbeStep::forward(std::span<float> rows) const {
  for (float& row : rows) {
    const double before = row;
    row = static_cast<float>(before + std::cos(before) * on_cos_ - std::sin(before) * on_sin_ +
                             on_itself_ / 2);
  }
}

std::vector<float> ProbeStep::backward(std::span<const float> rows, std::span<float> slopes) const {
  double along_cos = 0;
  double along_sin = 0;
  double along_w = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const double cos = std::cos(double{rows[row]});
    const double sin = std::sin(double{rows[row]});
    along_cos += slopes[row] * cos;
    along_sin -= slopes[row] * sin;
    along_w += slopes[row] * scale_;
    slopes[row] = static_cast<float>(slopes[row] * (1 - sin * on_cos_ - cos * on_sin_));
  }
  std::vector<float> of_w(w_.size());
  for_each_angle(w_.size(), [&](size_t i, Direction angle) {
    of_w[i] = static_cast<float>(scale_ *
                                 (along_cos * angle.cos + along_sin * angle.sin + along_w * w_[i]));
  });
  return of_w;
}

float probe_loss_and_slopes(std::span<float> rows, std::span<const float> targets) {
  const auto count = static_cast<double>(rows.size());
  double sum = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const double miss = double{rows[row]} - targets[row];
    sum += std::log1p(miss * miss);
    rows[row] = static_cast<float>(2 * miss / (1 + miss * miss) / count);
  }
  return static_cast<float>(sum / count);
}

}  // namespace shardsim::models::fused
