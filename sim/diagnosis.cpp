#include "sim/diagnosis.h"

#include <algorithm>

#include "support/text.h"

namespace shardsim::sim {
namespace {

using Party = Exchange::Party;

// The largest first. Who arrived first depends on the schedule, and must not show.
std::vector<Party> sorted_parties(const Exchange& exchange) {
  std::vector<Party> parties = exchange.parties();
  for (Party& party : parties) std::ranges::sort(party.ranks);
  std::ranges::sort(parties, {}, [](const Party& party) {
    return std::pair(-std::ssize(party.ranks), party.ranks[0]);
  });
  return parties;
}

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

std::vector<int> dissenters(std::span<const Party> parties, std::span<const int> strays) {
  const bool is_tie = parties[0].ranks.size() == parties[1].ranks.size();
  std::vector<int> ranks;
  for (const Party& party : parties.subspan(is_tie ? 0 : 1)) {
    ranks.insert(ranks.end(), party.ranks.begin(), party.ranks.end());
  }
  std::ranges::sort(ranks);
  const std::vector<int> fewer = only_strays(ranks, strays);
  return is_tie && !fewer.empty() ? fewer : ranks;
}

Incident explain_mismatch(const Exchange& exchange, std::span<const int> strays) {
  constexpr size_t max_shown = 4;
  const std::vector<Party> parties = sorted_parties(exchange);
  Incident incident{
      .kind = Incident::Kind::mismatch,
      .ranks = dissenters(parties, strays),
      .parameter = distinguishing_parameter(*parties[1].signature, *parties[0].signature),
      .message = "the members of a group started different collectives"};
  for (const auto& [signature, ranks] :
       std::span(parties).first(std::min(parties.size(), max_shown))) {
    incident.message += concat("\n", format_ranks(ranks), ": ", signature->describe());
  }
  if (parties.size() > max_shown) {
    incident.message += "\nand " + count_of(std::ssize(parties) - int64_t{max_shown}, "other");
  }
  return incident;
}

std::vector<int> absent_from(const Exchange& exchange) {
  const std::vector<int> present = sorted_parties(exchange)[0].ranks;
  std::vector<int> absent;
  for (int i = 0; i < exchange.group().size; ++i) {
    const int rank = exchange.group().rank_at(i);
    if (!std::ranges::binary_search(present, rank)) absent.push_back(rank);
  }
  return absent;
}

Incident explain_hang(const Exchange& exchange, std::vector<int> culprits,
                      std::span<const Exchange* const> stuck) {
  const auto [signature, present] = sorted_parties(exchange)[0];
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
    if (exchange->parties().size() > 1) return explain_mismatch(*exchange, strays);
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
