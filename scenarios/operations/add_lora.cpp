#include <cmath>

#include "scenarios/models/lora_spec.h"
#include "scenarios/models/peft_folder.h"
#include "scenarios/operation_kind.h"
#include "support/formats/document.h"

namespace shardsim::scenarios {
namespace {

// As PEFT starts a matrix or a bias of an adapter.
models::Planner::Draw initial_draw(const models::LoraConfig& config, const models::LmModule& module,
                                   const Shape& shape_of_a, bool is_a) {
  const bool all_random = config.init == models::LoraConfig::Init::random;
  const bool is_embedding = module.kind == models::LmModule::Kind::embedding;
  if (!all_random && is_a == is_embedding) return [](Random&) { return 0.0; };
  if (is_embedding) return [](Random& random) { return random.normal(); };
  const auto rank = static_cast<double>(shape_of_a[0]);
  if (config.init == models::LoraConfig::Init::gaussian) {
    return [=](Random& random) { return random.normal() / rank; };
  }
  const double limit = 1 / std::sqrt(is_a ? static_cast<double>(shape_of_a[1]) : rank);
  return [=](Random& random) { return limit * (2 * random.uniform() - 1); };
}

void start_additions(models::Planner& planner, const models::CausalLmSpec& lm, int index) {
  const models::LmModule& module = lm.modules[index];
  const models::LmModule& old = std::get<models::CausalLmSpec>(planner.before).modules[index];
  for (const auto& [position, from] :
       {std::pair(module.weight, old.weight), {module.bias, old.bias}}) {
    if (position >= 0)
      planner.plan.origins[position].from = from;  // Of a copy, it was not known yet.
  }
  if (!module.adapter) return;
  const models::LmModule::Adapter& adapter = *module.adapter;
  for (const int position : {adapter.a, adapter.b, adapter.bias}) {
    if (position < 0) continue;
    const models::ParameterSpec& parameter = lm.parameters[position];
    const auto draw =
        initial_draw(*lm.lora, module, lm.parameters[adapter.a].shape, position == adapter.a);
    planner.plan.origins[position] = {.action = models::Origin::Action::assign,
                                      .values = planner.seeded(parameter, parameter.numel(), draw)};
  }
  if (adapter.magnitude >= 0) {
    planner.plan.origins[adapter.magnitude] = {.action = models::Origin::Action::measure,
                                               .module = index};
  }
}

void plan_adapters(const models::LoraConfig& config, const std::filesystem::path& folder,
                   models::Planner& planner) {
  models::CausalLmSpec& lm = planner.language_model();
  if (lm.lora) planner.fail("the model has adapters already; put 'merge_lora' first");
  planner.plan.notes = attach_lora(lm, config);
  planner.keep_by_name();
  for (int index = 0; index < std::ssize(lm.modules); ++index) start_additions(planner, lm, index);
  if (folder.empty()) return;

  const auto stored = locate_adapter_weights(folder, lm);
  for (size_t position = 0; position < stored.size(); ++position) {
    if (!stored[position]) continue;
    models::Origin& origin = planner.plan.origins[position];
    if (!origin.in_place) origin = {};
    origin.action = models::Origin::Action::assign;
    origin.values = [tensor = *stored[position], dtype = lm.parameters[position].dtype] {
      return models::read_weights(tensor, dtype);
    };
  }
}

Json read_lora(const formats::Value& value) {
  if (value.is_map()) return to_json(value);
  if (!value.is_scalar() || !std::filesystem::is_directory(value.existing_path())) {
    value.fail_expecting("the keys of an adapter_config.json, or the path of an adapter folder");
  }
  return std::filesystem::absolute(value.existing_path());
}

Operation parse_lora(const ProgramItem& item) {
  const bool is_inline = item.value.is_map();
  const std::filesystem::path folder = is_inline ? "" : item.value.existing_path();
  const models::LoraConfig config = models::parse_lora_config(
      is_inline ? item.value : formats::read_document(folder / models::adapter_config_file),
      is_inline);
  return {.change = std::bind_front(plan_adapters, config, folder), .source = folder};
}

Json draw_lora(Sampler& sampler) {
  Json keys{{"r", sampler.between(1, 2)}};
  if (!sampler.one_in(3)) {
    keys["target_modules"] =
        sampler.one_of<Json>({"all-linear", Json::array({"embed_tokens", "down_proj"}),
                              Json::array({"lm_head", "k_proj"})});
  }
  if (sampler.one_in(2)) {
    keys["modules_to_save"] = Json::array(
        {sampler.one_of<Json>({"lm_head", "lm_head", "embed_tokens", "norm", "mlp.up_proj"})});
  }
  if (sampler.one_in(4)) keys["bias"] = sampler.one_of<Json>({"all", "lora_only"});
  if (sampler.one_in(4)) keys["lora_dropout"] = 0.3;
  if (sampler.one_in(2)) keys["init_lora_weights"] = false;
  for (const char* key : {"use_dora", "use_rslora", "ensure_weight_tying"}) {
    if (sampler.one_in(4)) keys[key] = true;
  }
  // Each list of targets has an end of the tie, whose adapters sharding could not keep tied.
  if (keys.value("target_modules", Json()).is_array()) keys.erase("ensure_weight_tying");
  sampler.now.has_adapters = true;
  // PEFT has no way to store an adapter on a head that was untied since its base.
  sampler.now.is_exportable =
      keys.value("target_modules", Json()).dump().find("lm_head") == std::string::npos;
  return keys;
}

}  // namespace

OperationKind add_lora_operation() {
  return {.name = "add_lora",
          .about = "The keys of an adapter_config.json, or the path of an adapter folder",
          .argument = {{{"type", {"object", "string"}}}, read_lora, draw_lora},
          .parse = parse_lora,
          .weight = [](const Sampler& it) {
            return it.is_language_model && !it.now.has_adapters ? 3 : 0;
          }};
}

}  // namespace shardsim::scenarios
