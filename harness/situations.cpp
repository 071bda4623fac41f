#include "harness/situations.h"

#include <algorithm>
#include <array>

namespace shardsim::harness {
namespace {

using models::ParameterSpec;

struct StepView {
  const Job& job;
  const State& before;
  const Observation& observed;

  int hpz() const { return job.config.zero.hpz; }
  int64_t secondary_numel(const ParameterSpec& of) const {
    return job.shard_numel(of.numel()) * (job.dp() / hpz());
  }
  const StepSummary& summary() const { return observed.ranks[0].summary; }
  bool had(Event event) const {
    return std::ranges::any_of(observed.ranks, [&](const RankObservation& rank) {
      return rank.events.test(static_cast<size_t>(event));
    });
  }
};

struct OfAParameter {
  const char* name;
  bool (*holds)(const StepView&, const ParameterSpec&, size_t position);
};

constexpr auto of_parameters = std::to_array<OfAParameter>({
    {"scalar parameter",
     [](const StepView&, const ParameterSpec& p, size_t) { return p.shape.empty(); }},
    {"empty parameter",
     [](const StepView&, const ParameterSpec& p, size_t) { return p.numel() == 0; }},
    {"tied parameter",
     [](const StepView&, const ParameterSpec& p, size_t) { return !p.aliases.empty(); }},
    {"empty primary shard",
     [](const StepView& s, const ParameterSpec& p, size_t) {
       return p.numel() > 0 && (s.job.dp() - 1) * s.job.shard_numel(p.numel()) >= p.numel();
     }},
    {"empty secondary shard",
     [](const StepView& s, const ParameterSpec& p, size_t) {
       return p.numel() > 0 && s.hpz() > 1 && (s.hpz() - 1) * s.secondary_numel(p) >= p.numel();
     }},
    {"parameter ends at a secondary shard's edge",
     [](const StepView& s, const ParameterSpec& p, size_t) {
       return p.numel() > 0 && p.numel() % s.secondary_numel(p) == 0 &&
              p.numel() < s.hpz() * s.secondary_numel(p);
     }},
    {"quantized shard of several blocks",
     [](const StepView& s, const ParameterSpec& p, size_t) {
       return (s.job.quantizes_weights() || s.job.quantizes_gradients()) &&
              s.job.shard_numel(p.numel()) > QuantizationConfig::block_numel;
     }},
    {"parameter exactly at the persistence threshold",
     [](const StepView& s, const ParameterSpec& p, size_t) {
       return p.numel() > 0 && p.numel() == s.job.config.zero.persistent_parameter_numel;
     }},
    {"several types in one model", [](const StepView& s, const ParameterSpec& p,
                                      size_t) { return p.dtype != s.job.parameters()[0].dtype; }},
    {"parameter unused after an update",
     [](const StepView& s, const ParameterSpec& p, size_t i) {
       return p.trainable && s.before.optimizer[i].updates > 0 && !s.observed.gradients[i];
     }},
    {"parameter frozen after an update",
     [](const StepView& s, const ParameterSpec& p, size_t i) {
       return !p.trainable && s.before.optimizer[i].updates > 0;
     }},
});

struct OfAStep {
  const char* name;
  bool (*holds)(const StepView&);
};

constexpr auto of_steps = std::to_array<OfAStep>({
    {"one rank", [](const StepView& s) { return s.job.dp() == 1; }},
    {"256 ranks or more", [](const StepView& s) { return s.job.dp() >= 256; }},
    {"2048 ranks or more", [](const StepView& s) { return s.job.dp() >= 2048; }},
    {"hpZ group spans nodes",
     [](const StepView& s) { return s.hpz() > s.job.topology.ranks_per_node; }},
    {"qwZ with hpZ", [](const StepView& s) { return s.job.quantizes_weights() && s.hpz() > 1; }},
    {"qgZ with a short last node",
     [](const StepView& s) {
       const auto [ranks, per_node] = s.job.topology;
       return s.job.quantizes_gradients() && ranks > per_node && ranks % per_node != 0;
     }},
    {"recomputation with adapters",
     [](const StepView& s) { return s.job.recompute && models::has_adapters(s.job.model); }},
    {"gradients clipped",
     [](const StepView& s) {
       const double limit = s.job.config.max_gradient_norm;
       return limit > 0 && !s.summary().skipped && s.summary().gradient_norm > limit;
     }},
    {"step skipped", [](const StepView& s) { return s.summary().skipped; }},
    {"loss scale grows",
     [](const StepView& s) {
       return s.observed.state.progress.loss_scale.value > s.summary().loss_scale;
     }},
    {"loss scale falls",
     [](const StepView& s) {
       return s.observed.state.progress.loss_scale.value < s.summary().loss_scale;
     }},
    {"bucket exactly full", [](const StepView& s) { return s.had(Event::bucket_exactly_full); }},
    {"gradient larger than the bucket",
     [](const StepView& s) { return s.had(Event::gradient_larger_than_bucket); }},
    {"gradient missing on some rank",
     [](const StepView& s) { return s.had(Event::gradient_missing); }},
    {"read while in flight", [](const StepView& s) { return s.had(Event::read_in_flight); }},
});

constexpr const char* resize_after_update = "resize after an update";
constexpr const char* edit_of_masters = "edit of master weights";
constexpr const char* merge_of_tied = "merge in a tied model";
constexpr const char* adapter_export = "export of adapters";
constexpr const char* restart_after_surgery = "restart right after surgery";
constexpr const char* restart_larger = "restart on more ranks";
constexpr const char* restart_smaller = "restart on fewer ranks";
constexpr const char* restart_older = "restart from an older checkpoint, after a refusal";
constexpr const char* stop_after_commit = "save stopped after its commit";
constexpr const char* stop_before_commit = "save stopped before its commit";

}  // namespace

std::vector<std::string> declared_situations() {
  std::vector<std::string> names{
      resize_after_update, edit_of_masters, merge_of_tied, adapter_export,    restart_after_surgery,
      restart_larger,      restart_smaller, restart_older, stop_after_commit, stop_before_commit};
  for (const OfAParameter& each : of_parameters) names.emplace_back(each.name);
  for (const OfAStep& each : of_steps) names.emplace_back(each.name);
  names.insert(names.end(), sim::fault_names.begin(), sim::fault_names.end());
  return names;
}

void Situations::before(const Operation& operation, const Job& job, const State& state) {
  using Kind = Operation::Kind;
  const bool follows_surgery = std::exchange(follows_surgery_, operation.kind == Kind::change);
  if (operation.kind == Kind::save) {
    saved_after_surgery_.erase(operation.name);
    if (follows_surgery) saved_after_surgery_.insert(operation.name);
  }
  if (operation.kind == Kind::export_model && models::has_adapters(job.model)) {
    reached_.insert(adapter_export);
  }
  if (operation.kind != Kind::change) return;

  const auto& what = operation.change.what;
  if (std::holds_alternative<models::ResizeEmbeddings>(what) && state.optimizer[0].updates > 0) {
    reached_.insert(resize_after_update);
  }
  if (std::holds_alternative<models::MergeLora>(what) && !job.parameters()[0].aliases.empty()) {
    reached_.insert(merge_of_tied);
  }
  if (const auto* edit = std::get_if<models::Edit>(&what)) {
    const int position = models::Positions(job.parameters())(edit->parameter);
    if (position >= 0 && job.parameters()[position].dtype != DType::f32 &&
        state.optimizer[position].updates > 0) {
      reached_.insert(edit_of_masters);
    }
  }
}

void Situations::after_step(const Job& job, const State& before, const Observation& observed) {
  const StepView step{job, before, observed};
  for (const auto& [name, holds] : of_steps) {
    if (holds(step)) reached_.insert(name);
  }
  for (size_t i = 0; i < job.parameters().size(); ++i) {
    for (const auto& [name, holds] : of_parameters) {
      if (holds(step, job.parameters()[i], i)) reached_.insert(name);
    }
  }
}

void Situations::after_restart(const Job& saved, const Job& job, const std::string& tag,
                               bool is_fallback) {
  if (saved_after_surgery_.contains(tag)) reached_.insert(restart_after_surgery);
  if (job.dp() != saved.dp()) {
    reached_.insert(job.dp() > saved.dp() ? restart_larger : restart_smaller);
  }
  if (is_fallback) reached_.insert(restart_older);
}

void Situations::after_interrupted_save(bool committed) {
  reached_.insert(committed ? stop_after_commit : stop_before_commit);
}

}  // namespace shardsim::harness
