#include "harness/situations.h"

#include <algorithm>
#include <ranges>

namespace shardsim::harness {
namespace {

// One parameter, in an operation that has passed its checks.
struct View : CheckInput {
  size_t index = 0;
  bool was_saved_after_surgery = false;
  const models::ParameterSpec& p = job.parameters()[index];
  const StepSummary& summary = observed.ranks[0].summary;
  int hpz = job.config.zero.hpz;
  int64_t numel = p.numel();
  int64_t shard = job.shard_numel(numel);
  int64_t secondary = shard * (job.dp() / hpz);

  bool was_updated() const { return before.optimizer[index].updates > 0; }
  double new_scale() const { return observed.state.progress.loss_scale.value; }
  bool changes(std::string_view keyword) const { return expected.operation->keyword == keyword; }
  bool had(Event event) const {
    return std::ranges::any_of(observed.ranks, [&](const RankObservation& rank) {
      return rank.events.test(static_cast<size_t>(event));
    });
  }
};

using Table = std::map<std::string, bool (*)(const View&)>;

const std::map<Activity, Table>& situations() {
  using S = const View&;
  static const Table of_steps{
      {"scalar parameter", [](S s) { return s.p.shape.empty(); }},
      {"empty parameter", [](S s) { return s.numel == 0; }},
      {"tied parameter", [](S s) { return !s.p.aliases.empty(); }},
      {"empty primary shard",
       [](S s) { return s.numel > 0 && (s.job.dp() - 1) * s.shard >= s.numel; }},
      {"empty secondary shard",
       [](S s) { return s.numel > 0 && (s.hpz - 1) * s.secondary >= s.numel; }},
      {"parameter ends at a secondary shard's edge",
       [](S s) { return s.numel < s.hpz * s.secondary && s.numel % s.secondary == 0; }},
      {"quantized shard of several blocks",
       [](S s) {
         return (s.job.quantizes_weights() || s.job.quantizes_gradients()) &&
                s.shard > QuantizationConfig::block_numel;
       }},
      {"parameter exactly at the persistence threshold",
       [](S s) { return s.numel > 0 && s.numel == s.job.config.zero.persistent_parameter_numel; }},
      {"several types in one model", [](S s) { return s.p.dtype != s.job.parameters()[0].dtype; }},
      {"parameter unused after an update",
       [](S s) { return s.p.trainable && s.was_updated() && !s.observed.gradients[s.index]; }},
      {"parameter frozen after an update", [](S s) { return !s.p.trainable && s.was_updated(); }},
      {"one rank", [](S s) { return s.job.dp() == 1; }},
      {"256 ranks or more", [](S s) { return s.job.dp() >= 256; }},
      {"2048 ranks or more", [](S s) { return s.job.dp() >= 2048; }},
      {"hpZ group spans nodes", [](S s) { return s.hpz > s.job.topology.ranks_per_node; }},
      {"qwZ with hpZ", [](S s) { return s.job.quantizes_weights() && s.hpz > 1; }},
      {"qgZ with a short last node",
       [](S s) {
         const auto [ranks, per_node] = s.job.topology;
         return s.job.quantizes_gradients() && ranks > per_node && ranks % per_node != 0;
       }},
      {"recomputation with adapters",
       [](S s) { return s.job.recompute && models::has_adapters(s.job.model); }},
      {"gradients clipped",
       [](S s) {
         const double limit = s.job.config.max_gradient_norm;
         return limit > 0 && !s.summary.skipped && s.summary.gradient_norm > limit;
       }},
      {"step skipped", [](S s) { return s.summary.skipped; }},
      {"loss scale grows", [](S s) { return s.new_scale() > s.summary.loss_scale; }},
      {"loss scale falls", [](S s) { return s.new_scale() < s.summary.loss_scale; }},
      {"bucket exactly full", [](S s) { return s.had(Event::bucket_exactly_full); }},
      {"gradient larger than the bucket",
       [](S s) { return s.had(Event::gradient_larger_than_bucket); }},
      {"gradient missing on some rank", [](S s) { return s.had(Event::gradient_missing); }},
      {"call between micro-batches",
       [](S s) { return s.job.config.accumulation_steps > 1 && !s.job.after_micro_batch.empty(); }},
      {"parameter broadcast in pieces",
       [](S s) {
         return s.numel * element_bytes(s.p.dtype) > s.job.config.limits.broadcast_bytes;
       }},
      {"read while in flight", [](S s) { return s.had(Event::read_in_flight); }}};
  static const Table of_changes{
      {"resize after an update",
       [](S s) { return s.changes("resize_embeddings") && s.index == 0 && s.was_updated(); }},
      {"merge in a tied model",
       [](S s) {
         return s.changes("merge_lora") &&
                !models::parameters_of(s.expected.earlier_model)[0].aliases.empty();
       }},
      {"edit of master weights", [](S s) {
         return s.changes("edit") && s.expected.plan.origins[s.index].values &&
                s.p.dtype != DType::f32 && s.was_updated();
       }}};
  static const Table of_loads{
      {"restart with buffers", [](S s) { return !s.job.buffers.empty(); }},
      {"restart from a shard of several chunks",
       [](S s) { return s.shard * element_bytes(s.p.dtype) > s.job.config.limits.chunk_bytes; }},
      {"restart right after surgery", [](S s) { return s.was_saved_after_surgery; }},
      {"restart on more ranks", [](S s) { return s.job.dp() > s.expected.checkpoint->job.dp(); }},
      {"restart on fewer ranks", [](S s) { return s.job.dp() < s.expected.checkpoint->job.dp(); }},
      {"restart from an older checkpoint, after a refusal",
       [](S s) { return s.expected.is_fallback; }}};
  static const std::map<Activity, Table> all{
      {Activity::step, of_steps},
      {Activity::change, of_changes},
      {Activity::load, of_loads},
      {Activity::export_model,
       {{"export of adapters", [](S s) { return models::has_adapters(s.job.model); }}}}};
  return all;
}

constexpr const char* stop_after_commit = "save stopped after its commit";
constexpr const char* stop_before_commit = "save stopped before its commit";

}  // namespace

std::vector<std::string> declared_situations() {
  std::vector<std::string> names{stop_after_commit, stop_before_commit};
  for (const auto& [name, holds] : situations() | std::views::values | std::views::join) {
    names.push_back(name);
  }
  for (const sim::FaultKind& kind : sim::fault_kinds()) names.emplace_back(kind.name);
  return names;
}

void Situations::add(const CheckInput& input, bool is_clean, std::set<std::string>& reached) {
  const Expectation& expected = input.expected;
  for (const sim::FiredFault& fired : input.observed.fired) reached.emplace(fired.fault.kind->name);
  if (expected.was_committed)
    reached.insert(*expected.was_committed ? stop_after_commit : stop_before_commit);
  if (input.is(Activity::save)) {
    saved_after_surgery_.erase(expected.tag);
    if (follows_surgery_) saved_after_surgery_.insert(expected.tag);
  }
  if (!input.is(Activity::initialize)) follows_surgery_ = input.is(Activity::change);
  const auto table = situations().find(input.observed.activity);
  if (!input.has_values || !is_clean || input.job.is_script || table == situations().end()) return;
  for (size_t index = 0; index < input.job.parameters().size(); ++index) {
    const View view{input, index, saved_after_surgery_.contains(expected.tag)};
    for (const auto& [name, holds] : table->second) {
      if (holds(view)) reached.insert(name);
    }
  }
}

}  // namespace shardsim::harness
