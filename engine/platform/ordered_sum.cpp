#include "engine/platform/ordered_sum.h"

#include <functional>

#include "support/elements.h"

namespace shardsim {
namespace {

template <typename Real, typename Stored, typename Widen>
void add_to(std::vector<std::byte>& sum, std::span<const std::byte> term, Widen widen) {
  const size_t numel = term.size() / sizeof(Stored);
  const bool is_first = sum.empty();
  sum.resize(numel * sizeof(Real));
  auto* total = reinterpret_cast<Real*>(sum.data());
  const auto* addend = reinterpret_cast<const Stored*>(term.data());
  if (is_first) {
    std::transform(addend, addend + numel, total, widen);
  } else {
    for (size_t i = 0; i < numel; ++i) total[i] += widen(addend[i]);
  }
}

}  // namespace

// Ranks mostly arrive in order, so few terms have to be kept for their turn.
void OrderedSum::add(int index, std::span<const std::byte> term, DType dtype) {
  if (index != summed_) {
    early_terms_[index].assign(term.begin(), term.end());
    return;
  }
  add_next(term, dtype);
  while (const auto next = early_terms_.extract(++summed_)) add_next(next.mapped(), dtype);
}

std::vector<std::byte> OrderedSum::take(DType dtype) {
  std::vector<std::byte> total = std::move(total_);
  if (element_bytes(dtype) != 2) return total;
  std::vector<std::byte> rounded(total.size() / 2);
  const int64_t numel = std::ssize(rounded) / 2;
  convert({total.data(), numel, DType::f32}, {rounded.data(), numel, dtype});
  return rounded;
}

void OrderedSum::add_next(std::span<const std::byte> term, DType dtype) {
  if (dtype == DType::f64) add_to<double, double>(total_, term, std::identity());
  if (dtype == DType::f32) add_to<float, float>(total_, term, std::identity());
  if (dtype == DType::bf16) {
    add_to<float, uint16_t>(total_, term, [](uint16_t x) { return from_bf16(x); });
  }
  if (dtype == DType::f16) {
    add_to<float, uint16_t>(total_, term, [](uint16_t x) { return from_f16(x); });
  }
}

}  // namespace shardsim
