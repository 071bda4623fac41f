#include "harness/run.h"
#include "harness/targets/python/deepspeed_job.h"

namespace shardsim::harness::python {

Scenario adapted_to_fsdp2(Scenario scenario) {
  scenario.written_config.require_stage_3("FSDP2");
  Job& job = scenario.job;
  job.conventions = {.own_operators = true,
                     .narrows_first = true,
                     .updates_unused = true,
                     .hides_memory = true,
                     .sums_locally = true,
                     .shows_applied = true};
  job.sharded_init = false;
  // Its masters are in fp32, and so is the sum of the reduced gradients.
  PrecisionConfig& precision = job.config.precision;
  precision.communication = precision.communication.value_or(scenario.dtype);
  precision.accumulation = DType::f32;
  return scenario;
}

void require_supported_by_fsdp2(const Scenario& scenario) {
  const Job& job = scenario.job;
  if (job.quantizes_weights() || job.quantizes_gradients())
    throw Unsupported("FSDP2 has neither qwZ nor qgZ");
  if (job.uses_fp16()) throw Unsupported("FSDP2 leaves the loss scale of fp16 to a script");
  for (const models::ParameterSpec& parameter : job.parameters()) {
    if (parameter.shape.empty())
      throw Unsupported(concat("FSDP2 takes no scalar parameter, such as '", parameter.name, "'"));
    if (parameter.dtype != scenario.dtype)
      throw Unsupported(
          concat("FSDP2 computes in one type, and '", parameter.name, "' has another"));
  }
  for (const sim::Fault& fault : scenario.faults.list) {
    if (fault.kind->needs_disk() || fault.kind->promise == sim::Promise::skipped_step)
      throw Unsupported(concat(fault.kind->name, " is not injected on FSDP2"));
  }
}

}  // namespace shardsim::harness::python
