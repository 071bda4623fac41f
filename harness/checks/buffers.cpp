// No buffer is read before its wait, changed in flight, overrun or freed too soon.
#include "harness/checks/incidents.h"

namespace shardsim::harness {
namespace {

void judge_buffers(const CheckInput& input, Results& results) {
  if (!input.expects_errors()) results.count(input.observed.collectives);
  report_incidents(input.observed, {sim::Incident::Kind::buffer}, results);
}

}  // namespace

CheckKind buffers_check() {
  return {.name = "buffers", .make = stateless<judge_buffers>, .needs_values = false};
}

}  // namespace shardsim::harness
