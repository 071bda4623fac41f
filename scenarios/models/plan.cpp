#include <algorithm>
#include <cmath>

#include "scenarios/models/change.h"
#include "scenarios/models/lora_spec.h"
#include "scenarios/models/peft_folder.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

using Action = Origin::Action;
using Draw = std::function<double(Random&)>;

// As PEFT starts a matrix or a bias of an adapter.
Draw initial_draw(const LoraConfig& config, const LmModule& module, const Shape& shape_of_a,
                  bool is_a) {
  const bool all_random = config.init == LoraConfig::Init::random;
  const bool is_embedding = module.kind == LmModule::Kind::embedding;
  if (!all_random && is_a == is_embedding) return [](Random&) { return 0.0; };
  if (is_embedding) return [](Random& random) { return random.normal(); };
  const auto rank = static_cast<double>(shape_of_a[0]);
  if (config.init == LoraConfig::Init::gaussian) {
    return [=](Random& random) { return random.normal() / rank; };
  }
  const double limit = 1 / std::sqrt(is_a ? static_cast<double>(shape_of_a[1]) : rank);
  return [=](Random& random) { return limit * (2 * random.uniform() - 1); };
}

class Planner {
 public:
  Planner(const ModelSpec& before, formats::Location location, Random random)
      : before_(before),
        old_position_(parameters_of(before)),
        location_(std::move(location)),
        random_(random),
        plan_{before} {
    keep_by_name();
  }

  Plan finish() && { return std::move(plan_); }

  void operator()(const ResizeEmbeddings& change) {
    CausalLmSpec& lm = language_model("resize_embeddings");
    if (lm.modules.front().adapter || lm.modules.back().adapter) {
      fail(
          "the embedding or the head has an adapter; resize before 'add_lora', or after "
          "'merge_lora'");
    }
    const int64_t added_numel = std::max<int64_t>(change.vocabulary - lm.vocabulary, 0) * lm.hidden;
    for (const int position : set_vocabulary(lm, change.vocabulary)) {
      const ParameterSpec& parameter = lm.parameters[position];
      plan_.origins[position].action = Action::resize;
      plan_.origins[position].values = seeded(
          parameter, added_numel,
          [range = lm.initializer_range](Random& random) { return range * random.normal(); });
    }
  }

  void operator()(const RebuildHead& /*change*/) {
    CausalLmSpec& lm = language_model("rebuild_head");
    const LmModule head = lm.modules.back();
    if (head.adapter || head.weight != old_position_(concat(head_path, ".weight"))) {
      fail("LoRA has wrapped the head; rebuild it before 'add_lora', or after 'merge_lora'");
    }
    untie_head(lm);
    keep_by_name();
    const int position = lm.modules.back().weight;
    plan_.origins[position] = {.from = head.weight};
    lm.parameters[position].trainable = true;
    lm.parameters[position].in_adapter = false;
  }

  void operator()(const AddLora& change) {
    CausalLmSpec& lm = language_model("add_lora");
    if (lm.lora) fail("the model has adapters already; put 'merge_lora' first");
    plan_.notes = attach_lora(lm, *change.config);
    keep_by_name();
    for (int index = 0; index < std::ssize(lm.modules); ++index) start_additions(lm, index);
    if (change.folder.empty()) return;

    const auto stored = locate_adapter_weights(change.folder, lm);
    for (size_t position = 0; position < stored.size(); ++position) {
      if (!stored[position]) continue;
      Origin& origin = plan_.origins[position];
      if (!origin.in_place) origin = {};
      origin.action = Action::assign;
      origin.values = [tensor = *stored[position], dtype = lm.parameters[position].dtype] {
        return read_weights(tensor, dtype);
      };
    }
  }

  void operator()(const MergeLora& /*change*/) {
    CausalLmSpec& lm = language_model("merge_lora");
    if (!lm.lora) fail("the model has no adapters to merge");
    const auto& old = std::get<CausalLmSpec>(before_);
    lm.lora.reset();
    lm.parameters.clear();
    plan_.origins.clear();
    for (int index = 0; index < std::ssize(old.modules); ++index) {
      const LmModule& module = old.modules[index];
      const bool has_lora_bias = module.adapter && module.adapter->bias >= 0;
      if (has_lora_bias && module.bias < 0) {
        fail(concat("'", module.path, "' has no bias to merge its 'lora_bias' into"));
      }
      // Merged into a tied weight, an adapter would also change the module at its other end.
      const LmModule& embedding = old.modules.front();
      const bool shared = index > 0 && module.weight == embedding.weight;
      if (shared && !module.adapter && !embedding.adapter) {
        lm.parameters.front().aliases = {module.path + ".weight"};
        continue;
      }
      add_merged(
          module.path + ".weight",
          {module.weight, !shared, module.adapter ? Action::merge : Action::none, {}, index});
      if (module.bias >= 0) {
        add_merged(module.path + ".bias",
                   {module.bias, true, has_lora_bias ? Action::merge : Action::none, {}, index});
      }
    }
    link_modules(lm);
  }

  void operator()(const SetTrainable& change) {
    for (const std::string& given : change.names) {
      const std::string path = own_spelling(given);
      bool found = false;
      for (ParameterSpec& parameter : parameters_of(plan_.after)) {
        if (std::ranges::none_of(parameter.names(),
                                 [&](const std::string& name) { return is_within(name, path); })) {
          continue;
        }
        found = true;
        parameter.trainable = change.trainable;
        parameter.frozen_by_lora = false;
      }
      if (!found) fail_unknown(given, "parameter or module");
    }
  }

  void operator()(const Edit& change) {
    const int position = old_position_(own_spelling(change.parameter));
    if (position < 0) fail_unknown(change.parameter, "parameter");
    const ParameterSpec& parameter = parameters_of(before_)[position];
    const float fill = round_to(parameter.dtype, change.fill);
    if (!std::isfinite(fill)) {
      fail(concat("'", parameter.name, "' is ", name_of(parameter.dtype), ", which cannot hold ",
                  change.fill));
    }
    Origin& origin = plan_.origins[position];
    origin.action = Action::assign;
    origin.values = [numel = parameter.numel(), fill] { return std::vector<float>(numel, fill); };
    origin.rank = change.rank;
  }

 private:
  CausalLmSpec& language_model(std::string_view operation) {
    auto* lm = std::get_if<CausalLmSpec>(&plan_.after);
    if (lm == nullptr) {
      fail(concat("'", operation, "' needs a causal_lm, and this model is a probe"));
    }
    return *lm;
  }

  void keep_by_name() {
    plan_.origins.clear();
    for (const ParameterSpec& parameter : parameters_of(plan_.after)) {
      const int from = old_position_(parameter.name);
      plan_.origins.push_back({.from = from, .in_place = from >= 0});
    }
  }

  std::function<std::vector<float>()> seeded(const ParameterSpec& parameter, int64_t numel,
                                             const Draw& draw) const {
    return [numel, draw, dtype = parameter.dtype, start = random_.fork(parameter.name)] {
      Random random = start;
      std::vector<float> values(numel);
      for (float& value : values) value = round_to(dtype, static_cast<float>(draw(random)));
      return values;
    };
  }

  void start_additions(const CausalLmSpec& lm, int index) {
    const LmModule& module = lm.modules[index];
    const LmModule& old = std::get<CausalLmSpec>(before_).modules[index];
    for (const auto& [position, from] :
         {std::pair(module.weight, old.weight), {module.bias, old.bias}}) {
      if (position >= 0) plan_.origins[position].from = from;  // Of a copy, it was not known yet.
    }
    if (!module.adapter) return;
    const LmModule::Adapter& adapter = *module.adapter;
    for (const int position : {adapter.a, adapter.b, adapter.bias}) {
      if (position < 0) continue;
      const ParameterSpec& parameter = lm.parameters[position];
      const Draw draw =
          initial_draw(*lm.lora, module, lm.parameters[adapter.a].shape, position == adapter.a);
      plan_.origins[position] = {.action = Action::assign,
                                 .values = seeded(parameter, parameter.numel(), draw)};
    }
    if (adapter.magnitude >= 0) {
      plan_.origins[adapter.magnitude] = {.action = Action::measure, .module = index};
    }
  }

  void add_merged(std::string name, const Origin& origin) {
    const ParameterSpec& source = parameters_of(before_)[origin.from];
    parameters_of(plan_.after)
        .push_back({.name = std::move(name),
                    .shape = source.shape,
                    .dtype = source.dtype,
                    .trainable = source.trainable || source.frozen_by_lora});
    plan_.origins.push_back(origin);
  }

  std::string own_spelling(const std::string& name) const {
    return std::holds_alternative<CausalLmSpec>(before_) ? without_peft_wrappers(name) : name;
  }

  [[noreturn]] void fail_unknown(const std::string& name, std::string_view kind) const {
    formats::Names known;
    for (const ParameterSpec& parameter : parameters_of(before_)) {
      known.emplace_back(parameter.name);
    }
    fail(concat("the model has no ", kind, " '", name, "' at this point; the nearest is '",
                nearest(name, known), "'"));
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw formats::InputError(location_, cause);
  }

  const ModelSpec& before_;
  Positions old_position_;
  formats::Location location_;
  Random random_;
  Plan plan_;
};

}  // namespace

Weights Plan::values() const {
  Weights all(origins.size());
  for (size_t i = 0; i < origins.size(); ++i) {
    if (origins[i].values) all[i] = origins[i].values();
  }
  return all;
}

Plan plan_change(const ModelSpec& before, const Change& change, Random random) {
  Planner planner(before, change.location, random);
  std::visit(planner, change.what);
  return std::move(planner).finish();
}

}  // namespace shardsim::models
