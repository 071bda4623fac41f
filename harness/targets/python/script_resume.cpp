#include "harness/targets/python/script_resume.h"

#include <iomanip>
#include <numeric>

#include "support/text.h"

namespace shardsim::harness::python {
namespace {

struct Difference {
  std::vector<int> ranks;
  std::string parameter;  // The first on the first of them.
  std::string part;
};

Difference difference_between(const Moment& found, const Moment& expected) {
  Difference difference;
  for (int rank = 0; rank < std::ssize(found.fingerprints); ++rank) {
    const nlohmann::json own = found.fingerprints[rank];  // In any order.
    if (own == nlohmann::json(expected.fingerprints[rank])) continue;
    difference.ranks.push_back(rank);
    for (const auto& [name, parts] : expected.fingerprints[rank].items()) {
      for (const auto& [part, checksum] : parts.items()) {
        if (!difference.parameter.empty()) break;
        if (own.contains(name) && own[name].value(part, int64_t{-1}) == checksum) continue;
        difference.parameter = name;
        difference.part = part;
      }
    }
  }
  return difference;
}

// True if they are the same.
bool compare(const Moment& found, const Moment& expected, const std::string& heading,
             Results& results) {
  results.count(Check::resume);
  auto [ranks, parameter, part] = difference_between(found, expected);
  if (ranks.empty()) return true;
  std::string message =
      heading + (part.empty() ? "\nit has more state" : "\nits " + part + " differs");
  if (std::isfinite(found.loss) && std::isfinite(expected.loss)) {
    message += found.loss == expected.loss
                   ? "\nthe loss is the same, so look at the schedule and the optimizer's state"
                   : concat(std::setprecision(9), "\nthe loss is ", found.loss, ", expected ",
                            expected.loss, ", so look at the place in the data and the generators");
  }
  results.add(Check::resume, std::move(ranks), parameter, message);
  return false;
}

}  // namespace

void check_resumed(const ScriptJob::History& undisturbed, int64_t saved,
                   const ScriptJob::History& restarted, Results& results) {
  const auto after_save = std::ranges::find_if(
      undisturbed.steps, [&](const Moment& moment) { return moment.steps > saved; });
  const std::span<const Moment> due(after_save, undisturbed.steps.end());
  results.step = saved;
  if (!restarted.last_load && restarted.steps.size() == undisturbed.steps.size() &&
      due.size() < undisturbed.steps.size()) {
    results.undecided = "started again, the script began from the first step and not from its save";
    return;
  }
  if (restarted.last_load && after_save != undisturbed.steps.begin() &&
      !compare(*restarted.last_load, after_save[-1], "the load did not restore what was saved",
               results)) {
    return;
  }
  for (size_t i = 0; i < std::min(due.size(), restarted.steps.size()); ++i, ++results.step) {
    if (!compare(restarted.steps[i], due[i],
                 "after the restart, a step is not that of the undisturbed run", results)) {
      return;
    }
  }
  if (restarted.steps.size() != due.size()) {
    std::vector<int> all((due.empty() ? restarted.steps[0] : due[0]).fingerprints.size());
    std::iota(all.begin(), all.end(), 0);
    results.add(Check::resume, std::move(all), "",
                concat("the restarted job took ", count_of(std::ssize(restarted.steps), "step"),
                       ", and the undisturbed one ", due.size(), " after its save"));
  } else if (due.empty() && !restarted.last_load) {
    results.undecided = "no step follows the save, so there is nothing to compare";
  }
}

}  // namespace shardsim::harness::python
