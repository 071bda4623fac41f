#include "validation/server.h"

#include "engine/mpi/mpi_communicator.h"
#include "formats/document.h"
#include "scenarios/rank.h"
#include "sim/faults/injector.h"
#include "sim/rank_memory.h"
#include "validation/gpus.h"
#include "validation/protocol.h"
#include "validation/remote_disk.h"
#include "validation/transcript.h"

namespace shardsim::validation {
namespace {

using scenarios::Order;

// Faults sleep for shares of the time-out, which costs nothing in virtual time. Here a rank falls
// silent only for as long as the others need to give up, and straggles only briefly.
class BriefClock final : public Clock {
 public:
  BriefClock(Clock& real, const Patience& patience, Seconds stated_timeout)
      : real_(real), patience_(patience), stated_timeout_(stated_timeout) {}

  Seconds now() const override { return real_.now(); }
  void sleep(Seconds duration) override {
    if (duration >= stated_timeout_) return real_.sleep(1.5 * patience_.timeout);
    // In the simulator, the others go as far as they can before a straggler wakes.
    real_.sleep(patience_.expects_stop ? patience_.timeout / 4 : std::min(duration, Seconds(0.02)));
  }

 private:
  Clock& real_;
  const Patience& patience_;
  Seconds stated_timeout_;
};

// This process's part in one job.
class Member {
 public:
  Member(const Backend& backend, scenarios::Job job, mpi::Channel channel)
      : backend_(backend),
        job_(std::move(job)),
        options_{.traces = true, .device = backend.gpu},
        endpoint_(backend.nccl ? join_nccl(backend.world, job_.topology, channel, *backend.gpu)
                               : std::make_unique<mpi::MpiCommunicator>(backend.world,
                                                                        job_.topology, channel)),
        memory_(
            sim::Poison(job_.seed),
            {.on_free = [](std::span<const std::byte> /*block*/) {},
             .on_misuse = [this](std::string message) { outcome_.misuse = std::move(message); }}),
        disk_(connect_to_disk(backend.world)),
        rank_(options_, memory_.usage()),
        transcriber_(backend.world, rank_.usage()) {
    if (backend.gpu != nullptr) job_.device = backend.gpu->name();
  }

  const Outcome& carry_out(const Assignment& assignment, const scenarios::Scenario& scenario,
                           sim::Injector& injector) {
    const Order& order = assignment.order;
    job_.step = assignment.step;
    job_.cursor = assignment.cursor;
    set_patience(assignment);
    injector.begin(job_.dp(), job_.step, order.step_left.value_or(job_.step));

    models::Weights values;
    models::Plan plan;
    models::ModelSpec before;
    if (order.kind == Order::Kind::build && endpoint_->rank() == 0) {
      values = models::initial_weights(job_.model, job_.seed);
    }
    if (order.kind == Order::Kind::change) {
      plan = scenarios::Timeline(job_).plan(scenario.program.at(order.number).change);
      values = plan.values();
      before = std::exchange(job_.model, plan.after);
    }
    const scenarios::Supplies supplies{&values, &plan, &before,
                                       std::bind_front(&Transcriber::on_gathered, &transcriber_)};
    const Platform platform{*endpoint_,  memory_,  &transcriber_,
                            disk_.get(), &*clock_, backend_.nccl ? backend_.gpu : nullptr};
    outcome_ = {};
    attempt([&] {
      rank_.carry_out(order, job_, supplies, platform, injector.trigger_of(endpoint_->rank()),
                      outcome_.own);
    });
    transcriber_.flush();
    outcome_.own.memory = rank_.usage();
    outcome_.strikes = injector.strikes();
    return outcome_;
  }

  const Outcome& meet_the_others() {
    attempt([&] { scenarios::Rank::meet_the_others(*endpoint_, outcome_.own); });
    return outcome_;
  }

 private:
  void set_patience(const Assignment& assignment) {
    patience_ = assignment.patience;
    endpoint_->set_timeout(patience_.timeout);
    if (clock_) return;
    // The job's first order makes the engine, which sets the time-out too.
    job_.config.timeout_seconds = patience_.timeout.count();
    clock_.emplace(*endpoint_, patience_, patience_.timeout);
  }

  // The rank has noted the error itself.
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const mpi::JobStopped& stopped) {
      outcome_.stop = stopped.stop();
    } catch (const std::exception&) {
      endpoint_->abort();
    }
  }

  const Backend& backend_;
  scenarios::Job job_;
  scenarios::EngineTargetOptions options_;
  Patience patience_;
  Outcome outcome_;
  std::unique_ptr<mpi::Endpoint> endpoint_;
  std::optional<BriefClock> clock_;
  sim::RankMemory memory_;
  std::unique_ptr<Storage> disk_;
  scenarios::Rank rank_;
  Transcriber transcriber_;
};

scenarios::Job job_of(const Launch& launch, scenarios::Job job) {
  job.topology.ranks = launch.dp;
  job.config.zero.hpz = launch.hpz;
  if (launch.structure != models::structure_of(job.model)) {
    job.model =
        models::with_structure(job.model, formats::parse_json(launch.structure, {"the job"}));
  }
  return job;
}

}  // namespace

void serve(const Backend& backend) {
  mpi::World& world = backend.world;
  std::optional<scenarios::Scenario> scenario;
  std::optional<sim::Injector> injector;
  std::optional<Member> member;
  const auto answer = [&](const Outcome& outcome) {
    world.send(conductor, to_conductor, encode(Answer::outcome),
               mpi::Parcel(encode_outcome(outcome)));
  };
  while (true) {
    const mpi::Letter letter = next_letter(world, to_servers);
    Decoder in(letter.payload);
    switch (Decoder(letter.header).take<Command>()) {
      case Command::read:
        member.reset();
        scenario = in.take<Source>().read();
        injector.emplace(scenario->faults.list, nullptr);
        answer({});
        break;
      case Command::launch: {
        member.reset();
        const auto launch = in.take<Launch>();
        if (world.rank() < launch.dp) {
          member.emplace(backend, job_of(launch, scenario->job), launch.channel);
        }
        answer({});
        break;
      }
      case Command::carry_out:
        answer(member->carry_out(in.take<Assignment>(), *scenario, *injector));
        break;
      case Command::meet:
        answer(member->meet_the_others());
        break;
      case Command::dismiss:
        return;
    }
  }
}

}  // namespace shardsim::validation
