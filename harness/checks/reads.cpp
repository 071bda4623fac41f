// A parameter that is read whole inside a step has exactly the current weights, even under qwZ.
#include "harness/checks/comparison.h"
#include "harness/observations/digest.h"
#include "harness/reference/reference.h"

namespace shardsim::harness {
namespace {

void judge_reads(const CheckInput& input, Results& results) {
  const Job& job = input.job;
  const std::vector<WholeRead>& reads = input.observed.ranks[0].reads;
  for (size_t i = 0; i < reads.size() && results.is_clean(); ++i) {
    const models::ParameterSpec& parameter = job.parameters()[reads[i].parameter];
    std::vector<float> expected = input.before.weights[reads[i].parameter];
    if (!reads[i].is_master) {
      for (float& value : expected) value = reference_rounding(parameter.dtype, value);
    }
    const uint64_t checksum = checksum_of(expected);
    results.count(job.dp());
    std::vector<int> wrong = ranks_where(
        job, [&](int rank) { return input.observed.ranks[rank].reads[i].checksum != checksum; });
    if (wrong.empty()) continue;
    results.add(std::move(wrong), parameter.name,
                concat("inside a step, ", reads[i].is_master ? "master_weights" : "with_gathered",
                       " gave other values than its shards hold"));
  }
}

}  // namespace

CheckKind reads_check() {
  return {.name = "weights", .make = stateless<judge_reads>};
}

}  // namespace shardsim::harness
