#include "harness/targets/mpi/session.h"

#include "harness/targets/mpi/backend.h"
#include "harness/targets/mpi/gpus.h"

namespace shardsim::harness::validation {
namespace {

// Where the simulator foresees a stop, there is no need to sit out the whole time-out.
WaitLimit wait_limit_for(const Observation& simulated, Seconds took, const Backend& backend) {
  const Seconds timeout = backend.timeout;
  if (simulated.incidents.empty()) return {timeout};
  const bool needs_timeout = simulated.incidents[0].kind != sim::Incident::Kind::error;
  // NCCL takes seconds to connect.
  return {std::min(timeout, Seconds(backend.nccl ? 20 : needs_timeout ? 3 : 10) + 10 * took), true};
}

}  // namespace

int run_session(const SessionOptions& options, const std::function<JobEnd(Controller&)>& control) {
  mpi::World world;
  std::unique_ptr<Device> gpu;
  Backend backend{.world = world, .nccl = options.nccl, .timeout = options.timeout};
  const auto announce = [&](const JobEnd& ending) {
    return options.on_end(ending, world.rank() == controller);
  };
  JobEnd ending;
  {
    Heartbeat heartbeat(backend, options.on_beat, announce);
    const auto guarded = [&](const std::function<void()>& work) {
      try {
        work();
      } catch (const std::exception& error) {
        heartbeat.abort_job(JobEnd::of(error));
      }
    };
    if (options.on_gpus) {
      guarded([&] { gpu = open_gpu(world.rank_on_host(), world.ranks_on_host(), options.nccl); });
    }
    backend.gpu = gpu.get();

    const std::jthread server([&] { guarded([&] { serve(backend); }); });
    if (world.rank() != controller) return 0;
    guarded([&] {
      Controller servers(backend);
      ending = control(servers);
      servers.dismiss();
    });
  }
  return announce(ending);
}

Validation validate(Controller& controller, const Source& source, const RunOptions& options) {
  const Backend& backend = controller.backend();
  Scenario simulated = source.read();
  if (backend.gpu != nullptr) simulated.job.device = backend.gpu->name();
  Scenario real = simulated;
  real.job.sums_on_the_wire = backend.nccl;
  const auto below = [&](std::string_view folder) {
    return RunOptions{options.jobs, options.out / folder};
  };
  WaitLimit wait_limit;
  return run_in_lockstep(
      {simulated,
       make_simulated_ranks(simulated,
                            {.jobs = options.jobs, .traces = true, .device = backend.gpu}),
       below(export_folders[0])},
      {real, controller.open_pool(source, wait_limit), below(export_folders[1])},
      [&](const Observation& foreseen, Seconds took) {
        wait_limit = wait_limit_for(foreseen, took, backend);
      });
}

}  // namespace shardsim::harness::validation
