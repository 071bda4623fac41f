#include "planning/estimate.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/fetch_policy.h"
#include "engine/quantized_wire.h"
#include "planning/access_trace.h"

namespace shardsim::planning {
namespace {

using engine::FetchPolicy;
using engine::Layout;
using sim::Traffic;

constexpr int64_t fp32_bytes = sizeof(float);

struct Entry {
  Layout layout;
  DType dtype = DType::f32;
  bool gets_gradient = false;
  // As they travel and are kept: under qwZ, encoded.
  int64_t sent_shard_bytes = 0;
  int64_t secondary_bytes = 0;

  int64_t whole_bytes() const { return layout.numel * element_bytes(dtype); }
};

std::vector<Entry> entries_of(const FullSizeJob& job, const AccessTrace& accesses) {
  std::vector<Entry> entries;
  for (const int position : accesses.positions) {
    const models::ParameterSpec& parameter = job.model.parameters()[position];
    const Layout layout = job.layout_of(parameter.numel());
    const Layout sent = job.quantizes_weights() ? encoded_layout(layout) : layout;
    const int64_t size = job.quantizes_weights() ? 1 : element_bytes(parameter.dtype);
    entries.push_back({layout, parameter.dtype, accesses.gets_gradient[entries.size()],
                       sent.shard_numel() * size,
                       layout.hpz > 1 ? sent.secondary_numel() * size : 0});
  }
  return entries;
}

// The sum of the ranks' pieces in a pass's gathers.
struct Gathered {
  int64_t primary_bytes = 0;
  int64_t secondary_bytes = 0;
};

// Does what the engine's Coordinator and Gatherer do with the policy's decisions, without data.
class DryRun {
 public:
  DryRun(const FullSizeJob& job, std::span<const Entry> entries)
      : job_(job),
        entries_(entries),
        policy_(job.config().zero, sizes_of(entries)),
        states_(entries.size()) {}

  Gathered pass(const AccessTrace& accesses) {
    carry_out(policy_.begin_pass(engine::Pass::training));
    for (const std::vector<int>& ids : accesses.requests) {
      carry_out(policy_.request(ids));
      for (const int id : ids) wait(id);
    }
    carry_out(policy_.end_pass());
    for (int id = 0; id < std::ssize(entries_); ++id) wait(id);
    return std::exchange(sent_, {});
  }

  void step() {
    for (int id = 0; id < std::ssize(entries_); ++id) {
      if (!entries_[id].gets_gradient) continue;
      release(id);
      policy_.forget(id);
      states_[id].has_secondary = false;
    }
  }

  bool is_persistent(int id) const { return policy_.is_persistent(id); }
  // The most of each kind since the last call.
  sim::MemoryUsage take_peaks() { return std::exchange(peaks_, held_); }

 private:
  struct State {
    bool is_held = false;
    bool has_secondary = true;
    size_t message = 0;
  };

  static std::vector<int64_t> sizes_of(std::span<const Entry> entries) {
    std::vector<int64_t> sizes;
    for (const Entry& entry : entries) sizes.push_back(entry.layout.numel);
    return sizes;
  }

  void carry_out(const FetchPolicy::Decision& decision) {
    for (const int id : decision.release) release(id);
    start(decision.fetch);
    start(decision.prefetch);
  }

  void start(std::span<const int> ids) {
    std::map<std::pair<bool, DType>, size_t> by_route;
    for (const int id : ids) {
      const Entry& entry = entries_[id];
      const bool secondary = entry.layout.hpz > 1 && states_[id].has_secondary;
      const auto [route, is_new] =
          by_route.try_emplace({secondary, job_.quantizes_weights() ? DType::byte : entry.dtype},
                               in_flight_bytes_.size());
      if (is_new) in_flight_bytes_.push_back(0);
      states_[id] = {.is_held = true, .message = route->second};
      (secondary ? sent_.secondary_bytes : sent_.primary_bytes) +=
          secondary ? entry.secondary_bytes : entry.sent_shard_bytes;
      in_flight_bytes_[route->second] += entry.sent_shard_bytes * job_.dp();
      hold(MemoryKind::communication, entry.sent_shard_bytes * job_.dp());
      hold(MemoryKind::gathered, entry.whole_bytes());
    }
  }

  void wait(int id) {
    hold(MemoryKind::communication, -std::exchange(in_flight_bytes_[states_[id].message], 0));
  }

  void release(int id) {
    wait(id);
    if (std::exchange(states_[id].is_held, false))
      hold(MemoryKind::gathered, -entries_[id].whole_bytes());
  }

  void hold(MemoryKind kind, int64_t bytes) {
    peaks_[kind] = std::max(peaks_[kind], held_[kind] += bytes);
  }

  const FullSizeJob& job_;
  std::span<const Entry> entries_;
  FetchPolicy policy_;
  std::vector<State> states_;
  std::vector<int64_t> in_flight_bytes_{0};  // By message. The first stands for none.
  Gathered sent_;
  sim::MemoryUsage held_;
  sim::MemoryUsage peaks_;
};

// Sums over the gradients of a micro-batch.
struct Reduced {
  int64_t piece_bytes = 0;   // Of the row that one owner gets.
  int64_t buffer_bytes = 0;  // At most, for one bucket.
};

Reduced reduced_of(const FullSizeJob& job, std::span<const Entry> entries) {
  Reduced reduced;
  int64_t count = 0;
  int64_t row_numel = 0;
  int64_t bucket_numel = job.config().zero.reduce_bucket_numel;
  int64_t widest = 1;
  for (const Entry& entry : entries) {
    if (!entry.gets_gradient) continue;
    const int64_t numel = entry.layout.shard_numel();
    const int64_t size = element_bytes(job.config().precision.communication.value_or(entry.dtype));
    reduced.piece_bytes +=
        job.quantizes_gradients() ? engine::gradient_quantizer.encoded_bytes(numel) : numel * size;
    ++count;
    row_numel += numel;
    bucket_numel = std::max(bucket_numel, entry.layout.numel);
    widest = std::max(widest, size);
  }
  // Padding adds less than one element to a row for each parameter.
  row_numel = std::min(row_numel, std::min(bucket_numel, row_numel * job.dp()) / job.dp() + count);
  if (!job.quantizes_gradients()) {
    reduced.buffer_bytes = std::min(reduced.piece_bytes, row_numel * widest) * job.dp();
    return reduced;
  }
  const int64_t row_bytes =
      std::min(reduced.piece_bytes, engine::gradient_quantizer.encoded_bytes(row_numel) +
                                        count * engine::gradient_quantizer.encoded_bytes(1));
  for (const int rank : {0, job.dp() - 1}) {
    const engine::Node node(job.topology, job.topology.node_of(rank));
    const int64_t rows_bytes = row_bytes * node.members.size * node.run();
    reduced.buffer_bytes =
        std::max(reduced.buffer_bytes,
                 rows_bytes + std::max(rows_bytes, fp32_bytes * row_numel * node.run()));
  }
  return reduced;
}

// Of collectives that all ranks take part in, whose pieces have one byte.
Traffic traffic_per_byte(const Topology& topology, CollectiveKind kind, int group_size) {
  Traffic traffic;
  for (int rank = 0; rank < topology.ranks; ++rank) {
    const RankGroup group{rank / group_size * group_size, group_size};
    traffic += sim::traffic_of({kind, group, DType::byte, 1}, rank, topology);
  }
  return traffic;
}

// In qgZ a member gets a run of rows from each other member, and then one row from each node.
Traffic relayed_traffic_per_byte(const Topology& topology) {
  Traffic traffic;
  for (int rank = 0; rank < topology.ranks; ++rank) {
    const engine::Node node(topology, topology.node_of(rank));
    traffic.in_node_bytes +=
        int64_t{node.run()} * (node.members.size - 1) + (node.relay_for(rank) == rank ? 0 : 1);
    traffic.cross_node_bytes += topology.node_of(topology.ranks - 1);
  }
  return traffic;
}

void add(Traffic& sum, const Traffic& term, int64_t times) {
  for (const auto field : {&Traffic::cross_node_bytes, &Traffic::in_node_bytes}) {
    int64_t product = 0;
    if (__builtin_mul_overflow(term.*field, times, &product) ||
        __builtin_add_overflow(sum.*field, product, &(sum.*field))) {
      throw formats::InputError({"--dp"},
                                "a step's traffic would pass 2^63 bytes, which cannot be counted");
    }
  }
}

Traffic traffic_of_a_pass(const FullSizeJob& job, const Gathered& gathered,
                          const Reduced& reduced) {
  const Topology& topology = job.topology;
  Traffic traffic;
  add(traffic, traffic_per_byte(topology, CollectiveKind::all_gather, job.dp()),
      gathered.primary_bytes);
  add(traffic, traffic_per_byte(topology, CollectiveKind::all_gather, job.config().zero.hpz),
      gathered.secondary_bytes);
  add(traffic,
      job.quantizes_gradients()
          ? relayed_traffic_per_byte(topology)
          : traffic_per_byte(topology, CollectiveKind::reduce_scatter, job.dp()),
      reduced.piece_bytes);
  return traffic;
}

void add_state(const EngineConfig& config, const Entry& entry, sim::MemoryUsage& memory) {
  const int64_t numel = entry.layout.shard_numel();
  memory[MemoryKind::shard] += numel * element_bytes(entry.dtype);
  memory[MemoryKind::secondary_shard] += entry.secondary_bytes;
  if (!entry.gets_gradient) return;
  memory[MemoryKind::gradient] +=
      numel * element_bytes(config.precision.accumulation.value_or(entry.dtype));
  memory[MemoryKind::optimizer] +=
      numel * fp32_bytes * (config.optimizer.moments() + (entry.dtype == DType::f32 ? 0 : 1));
}

}  // namespace

Estimate estimate(const FullSizeJob& job) {
  const AccessTrace accesses = trace_accesses(job.model, job.recompute);
  const std::vector<Entry> entries = entries_of(job, accesses);
  const int64_t later_passes = job.config().accumulation_steps - 1;

  // The first pass teaches the policy its trace. All but the first of a step are alike.
  DryRun run(job, entries);
  run.pass(accesses);
  run.step();
  run.take_peaks();
  const Gathered first = run.pass(accesses);
  const Gathered later = later_passes > 0 ? run.pass(accesses) : Gathered();

  Estimate result{.memory = run.take_peaks(),
                  .persistent = std::vector<bool>(entries.size()),
                  .gets_gradient = std::vector<bool>(entries.size())};
  int64_t decoding_bytes = 0;
  for (int id = 0; id < std::ssize(entries); ++id) {
    const Entry& entry = entries[id];
    add_state(job.config(), entry, result.memory);
    if (run.is_persistent(id)) result.persistent_bytes += entry.whole_bytes();
    if (job.quantizes_weights())
      decoding_bytes = std::max(decoding_bytes, entry.sent_shard_bytes * job.dp());
    result.persistent[accesses.positions[id]] = run.is_persistent(id);
    result.gets_gradient[accesses.positions[id]] = entry.gets_gradient;
  }
  const Reduced reduced = reduced_of(job, entries);
  // The loss, the norm, and for each parameter whether it was used.
  const int64_t totals_bytes = (2 + std::ssize(entries)) * int64_t{sizeof(double)};
  int64_t& buffers = result.memory[MemoryKind::communication];
  buffers = std::max(buffers + decoding_bytes + reduced.buffer_bytes, totals_bytes);
  result.memory.peak_bytes = result.memory.total_bytes();

  result.traffic = traffic_of_a_pass(job, first, reduced);
  add(result.traffic, traffic_of_a_pass(job, later, reduced), later_passes);
  add(result.traffic, traffic_per_byte(job.topology, CollectiveKind::all_reduce, job.dp()),
      totals_bytes);
  return result;
}

}  // namespace shardsim::planning
