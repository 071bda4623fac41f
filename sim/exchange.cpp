#include "sim/exchange.h"

#include <algorithm>
#include <stdexcept>

#include "support/text.h"

namespace shardsim::sim {
namespace {

template <typename Real>
void add_to(std::span<std::byte> sum, std::span<const std::byte> term) {
  auto* total = reinterpret_cast<Real*>(sum.data());
  const auto* addend = reinterpret_cast<const Real*>(term.data());
  for (size_t i = 0; i < sum.size() / sizeof(Real); ++i) total[i] += addend[i];
}

}  // namespace

Signature::Signature(const Collective& collective)
    : kind(collective.kind),
      dtype(collective.dtype),
      count(collective.count),
      root(collective.root),
      purpose(collective.purpose),
      parameters(collective.parameters.begin(), collective.parameters.end()) {}

bool Signature::matches(const Collective& collective) const {
  return kind == collective.kind && dtype == collective.dtype && count == collective.count &&
         root == collective.root && purpose == collective.purpose &&
         std::ranges::equal(parameters, collective.parameters);
}

std::string Signature::describe() const {
  const size_t shown = std::min<size_t>(parameters.size(), 4);
  std::string names = join(std::span(parameters).first(shown));
  if (shown < parameters.size()) names += concat(" and ", parameters.size() - shown, " more");
  return concat(name_of(kind), purpose.empty() ? "" : " of ", purpose, " (", names,
                names.empty() ? "" : "; ", "count ", count, ", ", name_of(dtype),
                kind == CollectiveKind::broadcast ? concat(", root ", root) : "", ")");
}

bool Exchange::join(int rank, const Collective& collective) {
  const std::scoped_lock lock(mutex_);
  auto party = std::ranges::find_if(
      parties_, [&](const Party& other) { return other.signature.matches(collective); });
  if (party == parties_.end()) party = parties_.insert(party, {Signature(collective), {}});
  party->ranks.push_back(rank);
  if (parties_.size() > 1) return false;

  const int index = group_.index_of(rank);
  const auto input = [&] {
    return std::span(static_cast<const std::byte*>(collective.input), collective.input_bytes());
  };
  switch (collective.kind) {
    case CollectiveKind::broadcast:
      if (index == collective.root) result_.assign(input().begin(), input().end());
      break;
    case CollectiveKind::all_gather:
      result_.resize(collective.output_bytes());
      std::ranges::copy(input(), result_.begin() + index * collective.input_bytes());
      break;
    case CollectiveKind::all_reduce:
    case CollectiveKind::reduce_scatter:
      add_in_order(index, input());
      break;
  }
  return complete();
}

bool Exchange::complete_or_enlist(int rank) {
  const std::scoped_lock lock(mutex_);
  if (complete()) return true;
  waiters_.push_back(rank);
  return false;
}

std::span<const std::byte> Exchange::result_for(int rank) const {
  if (parties_[0].signature.kind != CollectiveKind::reduce_scatter) return result_;
  const size_t shard_bytes = result_.size() / group_.size;
  return std::span(result_).subspan(group_.index_of(rank) * shard_bytes, shard_bytes);
}

Signature Exchange::signature_of(int rank) const {
  const std::scoped_lock lock(mutex_);
  for (const Party& party : parties_) {
    if (std::ranges::count(party.ranks, rank) > 0) return party.signature;
  }
  throw std::logic_error(concat("rank ", rank, " has not joined this collective"));
}

// Ranks mostly arrive in order, so few terms have to be kept for their turn.
void Exchange::add_in_order(int index, std::span<const std::byte> input) {
  if (index != summed_) {
    early_terms_[index].assign(input.begin(), input.end());
    return;
  }
  const auto add = parties_[0].signature.dtype == DType::f64 ? add_to<double> : add_to<float>;
  if (index == 0) {
    result_.assign(input.begin(), input.end());
  } else {
    add(result_, input);
  }
  while (const auto next = early_terms_.extract(++summed_)) add(result_, next.mapped());
}

bool Exchange::complete() const {
  return parties_.size() == 1 && std::ssize(parties_[0].ranks) == group_.size;
}

}  // namespace shardsim::sim
