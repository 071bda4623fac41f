// A script writes no released parameter to a file, and what it exports is its live model.
#include "harness/checks/comparison.h"

namespace shardsim::harness {
namespace {

void judge_saves(const CheckInput& input, Results& results) {
  if (!input.is(Activity::script)) return;
  const std::vector<RankObservation>& ranks = input.observed.ranks;
  const std::vector<int> wrong = ranks_where(input.job, [&](int rank) {
    results.count(ranks[rank].saved_files);
    if (ranks[rank].saved_files > 0) results.cover("saves");
    return ranks[rank].empty_save.has_value();
  });
  if (wrong.empty()) return judge_comparisons(input, results);
  const auto& [file, stack, lost] = *ranks[wrong[0]].empty_save;
  const std::string message = concat("a released parameter was saved with shape [0]\n", file,
                                     " has ", count_of(std::ssize(lost), "such tensor"),
                                     "; gather them first, as engine.save_16bit_model does", stack);
  results.add(wrong, lost[0].first, message).shape = lost[0].second;
}

}  // namespace

CheckKind saves_check() {
  return {
      .name = "export", .make = stateless<judge_saves>, .needs_values = false, .covers = {"saves"}};
}

}  // namespace shardsim::harness
