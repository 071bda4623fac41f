// A step moves no more than its stage and settings call for, by ZeRO's formulas. An excess changes
// no value, so it is reported at the end, where it hides no other finding.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "harness/checks/check.h"

namespace shardsim::harness {
namespace {

struct Load {
  int64_t bytes = 0;
  int64_t messages = 0;
};

struct Loads {
  Load gathers;
  Load gathers_beyond_hpz;
  Load reductions;
  Load control;
};

int64_t quantized_bytes(int64_t numel) {
  return numel + int64_t{sizeof(float)} * (numel / QuantizationConfig::block_numel + 1);
}

// A unit may be gathered once in each pass even if that does not use it, since it is prefetched.
// A pass that differs from the last may waste that gather on a unit that it does use.
void allow_gathers(const TrafficDemand& model, bool is_regular, Loads& allowed) {
  const auto gathers = [&](int64_t fetches, int64_t passes) -> int64_t {
    if (!model.gathers_in_passes) return 0;
    return is_regular ? std::max(fetches, passes) : fetches + passes;
  };
  for (const ShardedUnit& unit : model.units) {
    const int64_t exact = model.shard_ranks * unit.shard_numel * unit.gathered_element_bytes;
    const int64_t each =
        model.quantizes_weights ? model.shard_ranks * quantized_bytes(unit.shard_numel) : exact;
    const int64_t forward = gathers(unit.forward_fetches, model.forward_passes);
    const int64_t backward = gathers(unit.backward_fetches, model.backward_passes);
    const int64_t updates = unit.is_gathered_after_update ? 1 : 0;
    allowed.gathers.bytes += (forward + backward) * each + updates * exact;
    // Scales may travel apart from their codes.
    allowed.gathers.messages += (forward + backward) * (model.quantizes_weights ? 2 : 1) + updates;
    allowed.gathers_beyond_hpz.bytes +=
        (forward + (model.hpz > 1 ? 0 : backward)) * each + updates * exact;
  }
}

void allow_reductions(const TrafficDemand& model, int dp, Loads& allowed) {
  // Replicas then average each shard.
  const int64_t replicated = model.shard_ranks < dp ? 1 : 0;
  int64_t numel = 0;
  int64_t reductions = 0;
  for (const ShardedUnit& unit : model.units) {
    if (unit.reduced_element_bytes == 0) continue;
    const int64_t times = std::max(unit.backward_fetches, model.backward_passes);
    const int64_t shard_bytes = unit.shard_numel * unit.reduced_element_bytes;
    allowed.reductions.bytes +=
        times * (model.shard_ranks + replicated) *
        (model.quantizes_gradients ? std::max(shard_bytes, 2 * quantized_bytes(unit.shard_numel))
                                   : shard_bytes);
    numel += times * unit.shard_numel * model.shard_ranks;
    reductions += times;
    // A gradient of one element looks like a flag.
    if (unit.shard_numel <= 2) allowed.control.messages += times * model.messages_per_bucket;
  }
  // Any two buckets in a row hold more than one could, and a pass may end one early.
  const int64_t buckets =
      model.gradient_types *
      (2 * numel / std::max<int64_t>(model.bucket_numel, 1) + model.backward_passes);
  allowed.reductions.messages +=
      std::min(buckets, reductions) * model.messages_per_bucket * (1 + replicated) +
      model.cuts * model.backward_passes;
  allowed.control.messages += std::min(buckets, reductions) * model.checks_per_bucket;
}

// Ranks compare their order of modules in a pass, and their norms and overflows in a step.
void allow_control(const TrafficDemand& model, Loads& allowed) {
  constexpr int64_t per_pass = 6;
  constexpr int64_t per_flat_group = 2;
  constexpr int64_t per_step = 3;
  allowed.control.messages += per_pass * (model.gathers_in_passes ? model.forward_passes : 0) +
                              per_flat_group * model.flat_groups + per_step;
  // Those of a step may also be one vector, with a number for each unit.
  allowed.reductions.messages += 1;
  allowed.reductions.bytes += int64_t{sizeof(double)} * (std::ssize(model.units) + 2);
}

// Of what a micro-batch has asked for.
using Order = std::vector<std::vector<int>>;

// Whether each has the order of the one before it. `last` is empty at first.
bool keeps_order(std::span<const Request> requests, int micro_batches, Order& last) {
  std::vector<Order> orders(1);
  for (Phase phase = Phase::forward; const Request& request : requests) {
    if (std::exchange(phase, request.phase) != Phase::forward && phase == Phase::forward)
      orders.emplace_back();
    orders.back().push_back(request.parameters);
  }
  const bool has_begun_so = last.empty() || last == orders[0];
  last = orders.back();
  return has_begun_so && std::ranges::count(orders, last) == micro_batches;
}

// Of our own engine, from the simulator's journal.
StepTraffic traffic_of_engine(const Job& job, const Observation& observed, Order& last_order) {
  const EngineConfig& config = job.config;
  TrafficDemand model{.shard_ranks = job.dp(),
                      .hpz = config.zero.hpz,
                      .quantizes_weights = job.quantizes_weights(),
                      .quantizes_gradients = job.quantizes_gradients(),
                      .forward_passes = config.accumulation_steps,
                      .backward_passes = config.accumulation_steps,
                      .bucket_numel = config.zero.reduce_bucket_numel,
                      .messages_per_bucket = job.quantizes_gradients() ? 2 : 1};
  std::set<DType> types;
  for (const models::ParameterSpec& parameter : job.parameters()) {
    if (parameter.trainable) types.insert(parameter.dtype);
    const DType wire = config.precision.communication.value_or(parameter.dtype);
    model.units.push_back({job.shard_numel(parameter.numel()), element_bytes(parameter.dtype),
                           parameter.trainable ? element_bytes(wire) : 0});
  }
  model.gradient_types = std::ssize(types);
  for (const Request& request : observed.ranks[0].requests) {
    for (const int position : request.parameters) {
      ShardedUnit& unit = model.units[position];
      ++(request.phase == Phase::forward ? unit.forward_fetches : unit.backward_fetches);
    }
  }
  StepTraffic step{
      .models = {std::move(model)},
      .is_regular = keeps_order(observed.ranks[0].requests, config.accumulation_steps, last_order)};
  for (const sim::Journal::Entry& entry : observed.journals->at(0).entries) {
    const Signature& it = *entry.signature;
    // The journal has only what an all-to-all sends to one rank, so qgZ's bytes are a lower bound.
    const bool is_whole = it.kind == CollectiveKind::all_reduce;
    step.transfers.push_back(
        {it.kind == CollectiveKind::all_gather  ? Transfer::Kind::gather
         : it.kind == CollectiveKind::broadcast ? Transfer::Kind::control
                                                : Transfer::Kind::reduction,
         entry.group.size,
         it.count * element_bytes(it.dtype) *
             (is_whole || it.kind == CollectiveKind::all_to_all ? 1 : entry.group.size),
         it.purpose});
  }
  return step;
}

// Empty if those that `counts` keep to what is allowed.
std::string excess_of(const StepTraffic& step, const std::function<bool(const Transfer&)>& counts,
                      int64_t Load::* measure, const Load& allowed, std::string_view what) {
  const bool is_bytes = measure == &Load::bytes;
  std::map<std::string, int64_t> by_origin;
  int64_t total = 0;
  for (const Transfer& transfer : step.transfers) {
    if (transfer.ranks == 1 || !counts(transfer)) continue;
    by_origin[transfer.origin] += is_bytes ? transfer.bytes : 1;
    total += is_bytes ? transfer.bytes : 1;
  }
  if (total <= allowed.*measure) return "";
  const char* unit = is_bytes ? "bytes" : "messages";
  std::string message = concat("more ", unit, " in ", what, " than the stage and settings call for",
                               "\nthe step has ", format_count(total), " ", unit,
                               ", expected at most ", format_count(allowed.*measure));
  for (const auto& [origin, amount] : by_origin)
    message += concat("\n  ", format_count(amount), " of ", origin);
  return message;
}

std::string excess_of(const StepTraffic& step, int dp) {
  using Kind = Transfer::Kind;
  Loads allowed;
  int hpz = 1;
  for (const TrafficDemand& model : step.models) {
    allow_gathers(model, step.is_regular, allowed);
    allow_reductions(model, dp, allowed);
    allow_control(model, allowed);
    hpz = std::max(hpz, model.hpz);
  }
  const auto of = [](Kind kind, int more_ranks_than = 1) {
    return [=](const Transfer& it) { return it.kind == kind && it.ranks > more_ranks_than; };
  };
  for (const std::string& message :
       {excess_of(step, of(Kind::gather), &Load::bytes, allowed.gathers, "gathers"),
        excess_of(step, of(Kind::gather, hpz), &Load::bytes, allowed.gathers_beyond_hpz,
                  "gathers beyond an hpZ group"),
        excess_of(step, of(Kind::reduction), &Load::bytes, allowed.reductions, "reductions"),
        excess_of(step, of(Kind::gather), &Load::messages, allowed.gathers, "gathers"),
        excess_of(step, of(Kind::reduction), &Load::messages, allowed.reductions, "reductions"),
        excess_of(step, of(Kind::control), &Load::messages, allowed.control,
                  "barriers, flags and norms")}) {
    if (!message.empty()) return message;
  }
  return "";
}

class TrafficCheck final : public Check {
 public:
  void judge(const CheckInput& input, Results& results) override {
    const Observation& observed = input.observed;
    for (const StepTraffic& step : observed.reported_traffic) take(step, input.job, results);
    const bool is_plain_step = input.is(Activity::step) && input.job.after_micro_batch.empty();
    if (is_plain_step && !input.job.conventions.own_operators && observed.journals)
      take(traffic_of_engine(input.job, observed, last_order_), input.job, results);
    if (input.is(Activity::end) && input.expected.is_last && results.findings.empty())
      results.findings = std::exchange(first_excess_, {});
  }

 private:
  void take(const StepTraffic& step, const Job& job, Results& results) {
    results.count(std::ssize(step.transfers));
    if (!first_excess_.empty()) return;
    if (std::string excess = excess_of(step, job.dp()); !excess.empty())
      first_excess_.push_back({results.check, results.step, {0}, "", std::move(excess)});
  }

  Order last_order_;
  std::vector<Finding> first_excess_;
};

}  // namespace

CheckKind traffic_check() {
  return {.name = "traffic", .make = std::make_unique<TrafficCheck>};
}

}  // namespace shardsim::harness
