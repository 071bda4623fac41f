#include "sim/diagnosis.h"

#include <algorithm>
#include <set>

#include "support/text.h"

namespace shardsim::sim {
namespace {

std::string distinguishing_parameter(const Signature& odd, const Signature& usual) {
  for (const auto& [one, other] : {std::pair(&odd, &usual), std::pair(&usual, &odd)}) {
    for (const std::string& name : one->parameters) {
      if (std::ranges::count(other->parameters, name) == 0) return name;
    }
  }
  const auto reordered = std::ranges::mismatch(odd.parameters, usual.parameters).in1;
  if (reordered != odd.parameters.end()) return *reordered;
  return odd.parameters.empty() ? "" : odd.parameters[0];
}

std::vector<int> only_strays(std::vector<int> ranks, std::span<const int> strays) {
  std::erase_if(ranks, [&](int rank) { return !std::ranges::binary_search(strays, rank); });
  return ranks;
}

Incident explain_mismatch(const Mismatch& mismatch, std::span<const int> strays) {
  const auto& [parties, is_tie, dissenters, message] = mismatch;
  const std::vector<int> fewer = only_strays(dissenters, strays);
  return {Incident::Kind::mismatch, is_tie && !fewer.empty() ? fewer : dissenters,
          distinguishing_parameter(*parties[1].signature, *parties[0].signature), message};
}

// Of one whose members agree.
std::vector<int> absent_from(const Exchange& exchange) {
  const std::vector<int>& ranks = exchange.parties()[0].ranks;
  const std::set present(ranks.begin(), ranks.end());
  std::vector<int> absent;
  for (int i = 0; i < exchange.group().size; ++i) {
    if (!present.contains(exchange.group().rank_at(i)))
      absent.push_back(exchange.group().rank_at(i));
  }
  return absent;
}

Incident explain_hang(const Exchange& exchange, std::vector<int> culprits,
                      std::span<const Exchange* const> stuck) {
  auto [signature, present] = exchange.parties()[0];
  std::ranges::sort(present);
  Incident incident{.kind = Incident::Kind::hang, .ranks = std::move(culprits)};
  if (!signature->parameters.empty()) incident.parameter = signature->parameters[0];
  incident.message =
      concat("no rank can run\n", format_ranks(present), " started ", signature->describe(), "\n",
             format_ranks(incident.ranks), " never did");
  for (const Exchange* other : stuck) {
    if (std::ranges::count(other->waiters(), incident.ranks[0]) > 0) {
      incident.message += concat("\nrank ", incident.ranks[0], " waits instead for ",
                                 other->signature_of(incident.ranks[0])->describe());
    }
  }
  return incident;
}

}  // namespace

Incident diagnose(std::span<const Exchange* const> stuck,
                  const std::function<bool(int)>& is_waiting, std::span<const int> strays) {
  // A disagreement is a cause, and the waiting around it a consequence.
  for (const Exchange* exchange : stuck) {
    if (exchange->parties().size() > 1)
      return explain_mismatch(Mismatch(exchange->parties()), strays);
  }
  // One absent rank holds up its small groups, and through them the large ones.
  std::vector<const Exchange*> by_absences(stuck.begin(), stuck.end());
  std::ranges::stable_sort(by_absences, {}, [](const Exchange* exchange) {
    return exchange->group().size - std::ssize(exchange->parties()[0].ranks);
  });
  for (const Exchange* exchange : by_absences) {
    std::vector<int> idle = absent_from(*exchange);
    std::erase_if(idle, is_waiting);
    if (!idle.empty()) return explain_hang(*exchange, std::move(idle), stuck);
  }
  // All wait for one another.
  for (const Exchange* exchange : by_absences) {
    std::vector<int> absent = only_strays(absent_from(*exchange), strays);
    if (absent.empty()) continue;
    Incident incident = explain_hang(*exchange, std::move(absent), stuck);
    incident.ranks.assign(strays.begin(), strays.end());
    return incident;
  }
  return explain_hang(*by_absences[0], absent_from(*by_absences[0]), stuck);
}

}  // namespace shardsim::sim
