#include <deque>
#include <optional>
#include <system_error>

#include "harness/observations/recorder.h"
#include "harness/targets/engine/footprint.h"
#include "harness/targets/engine/rank.h"
#include "harness/targets/engine/rank_pool.h"
#include "scenarios/scenario.h"
#include "sim/cluster.h"
#include "sim/faults/injector.h"
#include "sim/fiber.h"
#include "support/process/heap.h"

namespace shardsim::harness {
namespace {

constexpr int64_t large_rank_bytes = int64_t{16} << 20;

// Kept from one run of a campaign to the next. A GPU's driver is left on ordinary threads.
sim::FiberPool& fibers_for(const Device* device) {
  thread_local sim::FiberPool for_the_cpu(sim::Fiber::Switch::in_user_space);
  thread_local sim::FiberPool for_a_device(sim::Fiber::Switch::in_kernel);
  return device == nullptr ? for_the_cpu : for_a_device;
}

class SimulatedRanks final : public RankPool {
 public:
  SimulatedRanks(const Scenario& scenario, EngineOptions options)
      : options_(std::move(options)), injector_(scenario.faults.list, options_.survey) {}

  Storage& storage() override { return disk_; }

  void launch(const Job& job, const formats::Location& dp_location) override {
    members_.clear();
    try {
      cluster_.emplace(sim::ClusterOptions{.topology = job.topology,
                                           .jobs = options_.jobs,
                                           .seed = job.seed + (options_.other_poison ? 1 : 0),
                                           .storage = &disk_,
                                           .fibers = &fibers_for(options_.device)});
    } catch (const std::system_error& error) {
      throw TooLarge(dp_location, error.what());
    }
    for (int rank = 0; rank < job.dp(); ++rank) members_.emplace_back(rank, *this);
  }

  Observation carry_out(const Command& command, const Job& job, const CommandData& data,
                        UseListener* listener) override {
    recording_.begin(job, listener);
    injector_.begin(job.dp(), job.step, command.step_left.value_or(job.step));
    Observation& observation = recording_.observation;
    sim::Outcome outcome = cluster_->run([&](Platform platform) {
      const int index = platform.communicator.rank();
      platform.observer = &members_[index].recorder;
      members_[index].rank.carry_out(command, job, data, platform, injector_.trigger_of(index),
                                     observation.ranks[index]);
    });
    recording_.end(std::move(outcome));
    observation.fired = injector_.fired();
    sim::apply_to_disk(observation.fired, disk_, Random(job.seed));
    if (!observation.incidents.empty()) {
      cluster_->run([&](const Platform& platform) {
        harness::meet_the_others(platform.communicator,
                                 observation.ranks[platform.communicator.rank()]);
      });
    }
    for (int index = 0; index < job.dp(); ++index) {
      observation.ranks[index].memory = members_[index].rank.usage();
    }
    // The checks need it on another thread.
    if (observation.ranks[0].memory.peak_bytes > large_rank_bytes) release_free_memory();
    return std::move(observation);
  }

 private:
  struct Member {
    Member(int index, SimulatedRanks& pool)
        : rank(pool.options_, pool.cluster_->memory_usage(index)),
          recorder(index, rank.usage(), pool.recording_) {
      if (pool.options_.device != nullptr) return;
      recorder.before_use = [index, &pool](const ParameterUse& use) {
        pool.cluster_->note_read(index, use.values.bytes(), use.name);
      };
    }

    Rank rank;
    Recorder recorder;
  };

  EngineOptions options_;
  sim::Injector injector_;
  sim::Disk disk_;
  std::optional<sim::Cluster> cluster_;
  Recording recording_;
  std::deque<Member> members_;
};

}  // namespace

std::unique_ptr<RankPool> make_simulated_ranks(const Scenario& scenario, EngineOptions options) {
  return std::make_unique<SimulatedRanks>(scenario, std::move(options));
}

}  // namespace shardsim::harness
