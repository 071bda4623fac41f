#include "scenarios/faults.h"

#include "support/named.h"
#include "support/text.h"

namespace shardsim::scenarios {
namespace {

using formats::Value;

constexpr size_t max_faults = 64;
constexpr size_t collective_kinds = 5;

sim::Fault parse_fault(const Value& item, int dp, std::optional<int> wrap) {
  item.allow_only({"kind", "rank", "step", "at"});
  sim::Fault fault{&sim::fault_kinds()[item.at("kind").one_of(names_of(sim::fault_kinds()))]};
  if (const Value* rank = item.find("rank")) {
    fault.rank = static_cast<int>(wrap ? rank->integer(0) % *wrap : rank->integer(0, dp - 1));
  }
  if (const Value* step = item.find("step")) fault.step = step->integer(0);
  const Value* at = item.find("at");
  if (at == nullptr) return fault;
  if (at->as_number()) {
    fault.at = at->integer(0);
  } else if (const size_t place = at->one_of(fault_places()); place < collective_kinds) {
    fault.at = static_cast<CollectiveKind>(place);
  } else {
    fault.at = static_cast<Phase>(place - collective_kinds);
  }
  return fault;
}

}  // namespace

// In the order of CollectiveKind, and then of Phase.
formats::Names fault_places() {
  return {"broadcast", "all_gather", "all_reduce", "reduce_scatter", "all_to_all",
          "forward",   "backward",   "optimizer",  "save",           "load"};
}

Faults parse_faults(const Value& faults, int dp, std::optional<int> wrap) {
  if (faults.items().size() > max_faults) {
    faults.fail(concat("a scenario may have ", max_faults, " faults at most"));
  }
  Faults parsed;
  for (const Value& item : faults.items()) {
    parsed.list.push_back(parse_fault(item, dp, wrap));
    parsed.locations.push_back(item.location());
  }
  return parsed;
}

std::string format_fault(const sim::Fault& fault) {
  std::string text = concat("{kind: ", fault.kind->name, ", rank: ", fault.rank);
  if (fault.step) text += concat(", step: ", *fault.step);
  if (const auto* kind = std::get_if<CollectiveKind>(&fault.at)) {
    text += concat(", at: ", name_of(*kind));
  }
  if (const auto* phase = std::get_if<Phase>(&fault.at)) {
    text += concat(", at: ", fault_places()[collective_kinds + static_cast<size_t>(*phase)]);
  }
  if (const auto* index = std::get_if<int64_t>(&fault.at)) text += concat(", at: ", *index);
  return text + "}";
}

}  // namespace shardsim::scenarios
