#include "harness/targets/mpi/backend.h"

#include "engine/mpi/mpi_communicator.h"
#include "harness/observations/recorder.h"
#include "harness/targets/engine/rank.h"
#include "harness/targets/mpi/gpus.h"
#include "harness/targets/mpi/protocol.h"
#include "harness/targets/mpi/remote_disk.h"
#include "harness/targets/mpi/transcript.h"
#include "sim/faults/injector.h"
#include "sim/rank_memory.h"
#include "support/formats/document.h"

namespace shardsim::harness::validation {
namespace {

// Faults sleep for shares of the time-out, which costs nothing in virtual time. Here a rank falls
// silent only for as long as the others need to give up, and straggles only briefly.
class BriefClock final : public Clock {
 public:
  BriefClock(Clock& real, const WaitLimit& wait_limit, Seconds stated_timeout)
      : real_(real), wait_limit_(wait_limit), stated_timeout_(stated_timeout) {}

  Seconds now() const override { return real_.now(); }
  void sleep(Seconds duration) override {
    if (duration >= stated_timeout_) return real_.sleep(1.5 * wait_limit_.timeout);
    // In the simulator, the others go as far as they can before a straggler wakes.
    real_.sleep(wait_limit_.expects_stop ? wait_limit_.timeout / 4
                                         : std::min(duration, Seconds(0.02)));
  }

 private:
  Clock& real_;
  const WaitLimit& wait_limit_;
  Seconds stated_timeout_;
};

// This process's part in one job.
class Member {
 public:
  Member(const Backend& backend, Job job, mpi::Channel channel)
      : backend_(backend),
        job_(std::move(job)),
        options_{.traces = true, .device = backend.gpu},
        endpoint_(backend.nccl ? join_nccl(backend.world, job_.topology, channel, *backend.gpu)
                               : std::make_unique<mpi::MpiCommunicator>(backend.world,
                                                                        job_.topology, channel)),
        memory_(
            sim::Poison(job_.seed),
            {.on_free = [](std::span<const std::byte> /*block*/) {},
             .on_misuse = [this](std::string message) { result_.misuse = std::move(message); }}),
        disk_(connect_to_disk(backend.world)),
        rank_(options_, memory_.usage()),
        observer_(backend.world, rank_.usage()) {
    if (backend.gpu != nullptr) job_.device = backend.gpu->name();
  }

  const RankResult& carry_out(const Assignment& assignment, const Scenario& scenario,
                              sim::Injector& injector) {
    const Command& command = assignment.command;
    job_.step = assignment.step;
    job_.cursor = assignment.cursor;
    set_timeout(assignment);
    injector.begin(job_.dp(), job_.step, command.step_left.value_or(job_.step));

    models::Weights values;
    models::Plan plan;
    models::ModelSpec before;
    if (command.activity == Activity::build && endpoint_->rank() == 0) {
      values = models::initial_weights(job_.model, job_.seed);
    }
    if (command.activity == Activity::change) {
      plan = Timeline(job_).plan(scenario.program.at(command.number));
      values = plan.values();
      before = std::exchange(job_.model, plan.after);
    }
    const CommandData data{&values, &plan, &before,
                           std::bind_front(&RemoteObserver::on_gathered, &observer_)};
    const Platform platform{*endpoint_,  memory_,  &observer_,
                            disk_.get(), &*clock_, backend_.nccl ? backend_.gpu : nullptr};
    result_ = {};
    attempt([&] {
      rank_.carry_out(command, job_, data, platform, injector.trigger_of(endpoint_->rank()),
                      result_.own);
    });
    observer_.flush();
    result_.own.memory = rank_.usage();
    result_.fired = injector.fired();
    return result_;
  }

  const RankResult& meet_the_others() {
    attempt([&] { harness::meet_the_others(*endpoint_, result_.own); });
    return result_;
  }

 private:
  void set_timeout(const Assignment& assignment) {
    wait_limit_ = assignment.wait_limit;
    endpoint_->set_timeout(wait_limit_.timeout);
    if (clock_) return;
    // The job's first command makes the engine, which sets the time-out too.
    job_.config.timeout_seconds = wait_limit_.timeout.count();
    clock_.emplace(*endpoint_, wait_limit_, wait_limit_.timeout);
  }

  // The rank has noted the error itself.
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const mpi::JobStopped& stopped) {
      result_.stop = stopped.stop();
    } catch (const std::exception&) {
      endpoint_->abort();
    }
  }

  const Backend& backend_;
  Job job_;
  EngineOptions options_;
  WaitLimit wait_limit_;
  RankResult result_;
  std::unique_ptr<mpi::Endpoint> endpoint_;
  std::optional<BriefClock> clock_;
  sim::RankMemory memory_;
  std::unique_ptr<Storage> disk_;
  Rank rank_;
  RemoteObserver observer_;
};

Job job_of(const Launch& launch, Job job) {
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
  std::optional<Scenario> scenario;
  std::optional<sim::Injector> injector;
  std::optional<Member> member;
  const auto answer = [&](const RankResult& result) {
    world.send(controller, to_controller, encode(Answer::result), mpi::Payload(encode(result)));
  };
  while (true) {
    const mpi::Message message = next_message(world, to_servers);
    Decoder in(message.payload);
    switch (Decoder(message.header).take<Request>()) {
      case Request::read:
        member.reset();
        scenario = in.take<Source>().read();
        injector.emplace(scenario->faults.list, nullptr);
        answer({});
        break;
      case Request::launch: {
        member.reset();
        const auto launch = in.take<Launch>();
        if (world.rank() < launch.dp) {
          member.emplace(backend, job_of(launch, scenario->job), launch.channel);
        }
        answer({});
        break;
      }
      case Request::carry_out:
        answer(member->carry_out(in.take<Assignment>(), *scenario, *injector));
        break;
      case Request::meet:
        answer(member->meet_the_others());
        break;
      case Request::dismiss:
        return;
    }
  }
}

}  // namespace shardsim::harness::validation
