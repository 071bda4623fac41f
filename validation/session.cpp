#include "validation/session.h"

#include "validation/gpus.h"
#include "validation/server.h"

namespace shardsim::validation {
namespace {

// Where the simulator foresees a stop, there is no need to sit out the whole time-out.
Patience patience_for(const scenarios::Observation& simulated, Seconds took,
                      const Backend& backend) {
  const Seconds timeout = backend.timeout;
  if (simulated.incidents.empty()) return {timeout};
  const bool needs_timeout = simulated.incidents[0].kind != sim::Incident::Kind::error;
  // NCCL takes seconds to connect.
  return {std::min(timeout, Seconds(backend.nccl ? 20 : needs_timeout ? 3 : 10) + 10 * took), true};
}

}  // namespace

int run_session(const SessionOptions& options, const std::function<Ending(Conductor&)>& conduct) {
  mpi::World world;
  std::unique_ptr<Device> gpu;
  Backend backend{.world = world, .nccl = options.nccl, .timeout = options.timeout};
  const auto announce = [&](const Ending& ending) {
    return options.on_end(ending, world.rank() == conductor);
  };
  Ending ending;
  {
    Heartbeat heartbeat(backend, options.on_beat, announce);
    const auto guarded = [&](const std::function<void()>& work) {
      try {
        work();
      } catch (const std::exception& error) {
        heartbeat.abort_job(Ending::of(error));
      }
    };
    if (options.on_gpus) {
      guarded([&] { gpu = open_gpu(world.rank_on_host(), world.ranks_on_host(), options.nccl); });
    }
    backend.gpu = gpu.get();

    const std::jthread server([&] { guarded([&] { serve(backend); }); });
    if (world.rank() != conductor) return 0;
    guarded([&] {
      Conductor servers(backend);
      ending = conduct(servers);
      servers.dismiss();
    });
  }
  return announce(ending);
}

Validation validate(Conductor& conductor, const Source& source,
                    const scenarios::RunOptions& options) {
  const Backend& backend = conductor.backend();
  scenarios::Scenario simulated = source.read();
  if (backend.gpu != nullptr) simulated.job.device = backend.gpu->name();
  scenarios::Scenario real = simulated;
  real.job.sums_on_the_wire = backend.nccl;
  const auto below = [&](std::string_view folder) {
    return scenarios::RunOptions{options.jobs, options.out / folder};
  };
  Patience patience;
  return run_in_lockstep(
      {simulated,
       make_simulated_site(simulated,
                           {.jobs = options.jobs, .traces = true, .device = backend.gpu}),
       below(export_folders[0])},
      {real, conductor.open_site(source, patience), below(export_folders[1])},
      [&](const scenarios::Observation& foreseen, Seconds took) {
        patience = patience_for(foreseen, took, backend);
      });
}

}  // namespace shardsim::validation
