#include "validation/session.h"

#include "validation/gpus.h"
#include "validation/heartbeat.h"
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

void run_session(const SessionOptions& options, const std::function<void(Conductor&)>& conduct) {
  mpi::World world;
  const auto guarded = [&](const std::function<void()>& work) {
    try {
      work();
    } catch (const mpi::JobStopped& lost) {
      world.abort(options.on_lost(lost.stop()));
    } catch (const std::exception& error) {
      world.abort(options.on_error(error));
    }
  };
  std::unique_ptr<Device> gpu;
  Backend backend{.world = world, .nccl = options.nccl, .timeout = options.timeout};
  const Heartbeat heartbeat(backend,
                            [&](const mpi::Stop& stop) { world.abort(options.on_lost(stop)); });
  if (options.on_gpus) {
    guarded([&] { gpu = open_gpu(world.rank_on_host(), world.ranks_on_host(), options.nccl); });
  }
  backend.gpu = gpu.get();

  const std::jthread server([&] { guarded([&] { serve(backend); }); });
  if (world.rank() != conductor) return;
  guarded([&] {
    Conductor servers(backend);
    conduct(servers);
    servers.dismiss();
  });
}

Validation validate(Conductor& conductor, const Source& source,
                    const scenarios::RunOptions& options) {
  const Backend& backend = conductor.backend();
  scenarios::Scenario simulated = source.read();
  if (backend.gpu != nullptr) simulated.job.device = backend.gpu->name();
  scenarios::Scenario real = simulated;
  real.job.sums_on_the_wire = backend.nccl;
  const auto below = [&](const char* folder) {
    return scenarios::RunOptions{options.jobs, options.out / folder};
  };
  Patience patience;
  return run_in_lockstep(
      {simulated,
       make_simulated_site(simulated,
                           {.jobs = options.jobs, .traces = true, .device = backend.gpu}),
       below("simulated")},
      {real, conductor.open_site(source, patience), below("real")},
      [&](const scenarios::Observation& foreseen, Seconds took) {
        patience = patience_for(foreseen, took, backend);
      });
}

}  // namespace shardsim::validation
