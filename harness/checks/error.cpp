// No rank raises an error.
#include "harness/checks/incidents.h"

namespace shardsim::harness {
namespace {

void judge_errors(const CheckInput& input, Results& results) {
  if (input.expects_errors()) return;
  results.count(input.job.dp() - input.observed.stand_ins);
  report_incidents(input.observed, {sim::Incident::Kind::error}, results);
}

}  // namespace

CheckKind error_check() {
  return {.name = "error", .make = stateless<judge_errors>, .needs_values = false};
}

}  // namespace shardsim::harness
