#include "harness/targets/python/messages.h"

#include <cmath>
#include "support/named.h"

namespace shardsim::harness::python {
namespace {

DType dtype_in(const Json& name) {
  return enumerator_named(name.get<std::string>(), DType::f16);
}

void show_phase(Observer& observer, const std::string& name) {
  constexpr auto names =
      std::to_array<std::string_view>({"forward", "backward", "optimizer", "save", "load"});
  observer.on_phase(0, static_cast<Phase>(std::ranges::find(names, name) - names.begin()));
}

void note_replica(Replicas& replicas, std::span<const float> values, int rank) {
  auto same = std::ranges::find_if(replicas.versions, [&](const Replicas::Version& it) {
    return std::ranges::equal(std::as_bytes(std::span(it.values)), std::as_bytes(values));
  });
  if (same == replicas.versions.end())
    same = replicas.versions.insert(same, {{values.begin(), values.end()}, {}});
  same->ranks.push_back(rank);
}

// Of replicas, the first is the one that goes into the state.
void show_shard(Recording& recording, Observer& observer, int rank, const Message& message) {
  const Json& fields = message.fields;
  const Shape shape = fields.at("shape");
  ShardView shard{.name = message.text("name"),
                  .shape = shape,
                  .dtype = dtype_in(fields.at("dtype")),
                  .trainable = fields.at("trainable"),
                  .offset = fields.at("offset"),
                  .updates = fields.at("updates")};
  const std::vector<std::string> parts = fields.at("parts");
  const size_t numel = message.floats().size() / parts.size();
  const bool is_first = fields.value("replica", 0) == 0;
  const auto known = recording.positions.find(shard.name);
  Observation& observed = recording.observation;
  for (size_t i = 0; i < parts.size() && known != recording.positions.end(); ++i) {
    const int position = known->second;
    const std::span<const float> part = message.floats().subspan(i * numel, numel);
    observed.ranks[rank].ranges[position] = {shard.offset, shard.offset + numel};
    const std::scoped_lock lock(recording.state_mutex);
    if (fields.contains("replica") && numel > 0)
      note_replica(observed.replicas[{position, parts[i], shard.offset}], part, rank);
    if (parts[i] == "weight") {
      shard.weight = part;
    } else if (parts[i] == "first_moment") {
      shard.first_moment = part;
    } else if (parts[i] == "second_moment") {
      shard.second_moment = part;
    } else if (parts[i] == "gradient") {
      shard.gradient = part;
      shard.has_gradient = true;
    } else if (is_first && shard.offset + std::ssize(part) <= numel_of(shape)) {
      std::vector<float>& whole = observed.state.optimizer[position].others[parts[i]];
      whole.resize(numel_of(shape), std::nanf(""));
      std::ranges::copy(part, whole.begin() + shard.offset);
    }
  }
  if (is_first) observer.on_shard(shard);
}

void add_comparisons(const Json& fields, Comparisons& comparisons) {
  using Kind = Difference::Kind;
  const std::map<std::string, Kind> kinds{
      {"exact", Kind::exact}, {"operation", Kind::operation}, {"pass", Kind::pass}};
  comparisons.count += fields.at("count").get<int64_t>();
  for (const Json& each : fields.at("differences")) {
    comparisons.differences.push_back(
        {kinds.at(each.at("kind")), each.at("parameter"), each.at("message"),
         dtype_in(each.at("dtype")), each.at("numel"), number_in(each.at("distance")),
         number_in(each.at("expected")), number_in(each.at("noise")), number_in(each.at("ratio"))});
  }
}

StepTraffic read_traffic(const Json& fields) {
  using Kind = Transfer::Kind;
  const std::map<std::string, Kind> kinds{
      {"gather", Kind::gather}, {"reduction", Kind::reduction}, {"control", Kind::control}};
  StepTraffic step{.is_regular = fields.at("is_regular")};
  for (const Json& it : fields.at("transfers"))
    step.transfers.push_back({kinds.at(it.at(0)), it.at(1), it.at(2), it.at(3)});
  for (const Json& model : fields.at("models")) {
    TrafficDemand& demand = step.models.emplace_back(
        TrafficDemand{.shard_ranks = model.at("shard_ranks"),
                      .hpz = model.at("hpz"),
                      .gathers_in_passes = model.at("gathers_in_passes"),
                      .quantizes_weights = model.at("quantizes_weights"),
                      .quantizes_gradients = model.at("quantizes_gradients"),
                      .forward_passes = model.at("forward_passes"),
                      .backward_passes = model.at("backward_passes"),
                      .bucket_numel = model.at("bucket_numel"),
                      .messages_per_bucket = model.at("messages_per_bucket"),
                      .checks_per_bucket = model.at("checks_per_bucket"),
                      .cuts = model.at("cuts"),
                      .gradient_types = model.at("gradient_types"),
                      .flat_groups = model.at("flat_groups")});
    for (const Json& it : model.at("units"))
      demand.units.push_back({it.at(0), it.at(1), it.at(2), it.at(3), it.at(4), it.at(5)});
  }
  return step;
}

OptimizerConfig read_optimizer(const Json& settings) {
  OptimizerConfig config{.learning_rate = settings.at("lr"),
                         .weight_decay = settings.at("weight_decay")};
  if (settings.contains("is_replayed")) return config;
  if (settings.contains("betas")) {
    config.kind = settings.at("decouples") ? OptimizerKind::adamw : OptimizerKind::adam;
    config.beta1 = settings["betas"].at(0);
    config.beta2 = settings["betas"].at(1);
    config.epsilon = settings.at("eps");
  } else {
    config.kind = OptimizerKind::sgd;
    config.momentum = settings.at("momentum");
    config.dampening = settings.at("dampening");
    config.nesterov = settings.at("nesterov");
  }
  return config;
}

}  // namespace

void add_stand_ins_shards(Recording& recording, const Message& message) {
  if (message.action() != "stand_ins_shards" || !recording.positions.contains(message.text("name")))
    return;
  const int position = recording.positions.at(message.text("name"));
  const std::vector<std::string> parts = message.fields.at("parts");
  const size_t numel = message.floats().size() / parts.size();
  Observation& observed = recording.observation;
  std::vector<bool> is_real(numel);
  for (const int rank : recording.job->real_ranks()) {
    if (!observed.ranks[rank].ranges.contains(position)) continue;
    const auto [begin, end] = observed.ranks[rank].ranges.at(position);
    for (int64_t i = begin; i < std::min<int64_t>(end, std::ssize(is_real)); ++i) is_real[i] = true;
  }
  OptimizerState& optimizer = observed.state.optimizer[position];
  const auto whole_of = [&](const std::string& part) -> std::vector<float>& {
    if (part == "weight") return observed.state.weights[position];
    if (part == "first_moment") return optimizer.first_moment;
    if (part == "second_moment") return optimizer.second_moment;
    if (part != "gradient") return optimizer.others[part];
    std::optional<std::vector<float>>& gradient = observed.gradients[position];
    return gradient ? *gradient : gradient.emplace();
  };
  for (size_t part = 0; part < parts.size(); ++part) {
    std::vector<float>& whole = whole_of(parts[part]);
    whole.resize(std::max(numel, whole.size()), std::nanf(""));
    for (size_t i = 0; i < numel; ++i) {
      if (!is_real[i]) whole[i] = message.floats()[part * numel + i];
    }
  }
}

ParameterUse use_in(const Message& message, int rank) {
  const DType dtype = dtype_in(message.fields.at("dtype"));
  const int group_size = message.fields.at("group_size");
  return {
      .name = message.text("name"),
      .values = {message.payload.data(), std::ssize(message.payload) / element_bytes(dtype), dtype},
      .gathered_from = {rank / group_size * group_size, group_size},
      .from_secondary_shards = message.fields.at("secondary")};
}

bool record(Recording& recording, Observer& observer, int rank, const Message& message,
            const Channel& channel) {
  RankObservation& own = recording.observation.ranks[rank];
  const Json& fields = message.fields;
  const std::string& action = message.action();
  if (action == "phase") {
    show_phase(observer, message.text("name"));
  } else if (action == "use") {
    observer.on_use(use_in(message, rank));
    if (fields.at("wants_it_back")) channel.send(Json::object(), message.payload);
  } else if (action == "quantized") {
    if (recording.listener == nullptr) return true;
    recording.listener->on_quantized(rank, {fields.at("names"), fields.at("shard_numels"),
                                            fields.at("block_numel"), fields.at("secondary")});
  } else if (action == "shard") {
    show_shard(recording, observer, rank, message);
  } else if (action == "compared") {
    add_comparisons(fields, own.comparisons[message.text("check")]);
  } else if (action == "traffic") {
    recording.observation.reported_traffic.push_back(read_traffic(fields));
  } else if (action == "request") {
    Request& request = own.requests.emplace_back(Request{.place = message.text("place")});
    for (const Json& name : fields.at("names")) {
      request.parameters.push_back(recording.positions.at(name.get_ref<const std::string&>()));
    }
  } else if (action == "loss") {
    own.losses.push_back(number_in(fields.at("value")));
    return false;  // A script's may have been divided.
  } else if (action == "file") {
    ++own.saved_files;
    if (!own.empty_save && !fields.at("lost").empty())
      own.empty_save = {message.text("name"), message.text("stack"), fields["lost"]};
  } else {
    return false;
  }
  return true;
}

std::vector<Gradients> gradients_in(std::span<const Message> messages, const Job& job) {
  const models::Positions position_of(job.parameters());
  std::vector<Gradients> all(job.config.accumulation_steps, Gradients(job.parameters().size()));
  for (const Message& message : messages) {
    const int position = message.action() == "gradient" ? position_of(message.text("name")) : -1;
    if (position < 0) continue;
    auto& gradient = all.at(message.fields.at("micro_batch"))[position];
    const std::span<const float> more = message.floats();
    if (gradient && gradient->size() == more.size()) {
      std::ranges::transform(*gradient, more, gradient->begin(), std::plus());
    } else {
      gradient.emplace(more.begin(), more.end());
    }
  }
  return all;
}

std::vector<NormTerm> norm_terms_in(std::span<const Message> messages, const Job& job) {
  const models::Positions position_of(job.parameters());
  std::vector<NormTerm> terms;
  for (const Message& message : messages) {
    if (message.action() != "norm_term") continue;
    NormTerm& term = terms.emplace_back(NormTerm{.value = number_in(message.fields.at("value")),
                                                 .dtype = dtype_in(message.fields.at("dtype"))});
    for (const Json& name : message.fields.at("names"))
      term.parameters.push_back(position_of(name));
    std::erase(term.parameters, -1);
  }
  return terms;
}

void read_results(const Json& done, RankObservation& own) {
  own.stale_masters = done.value("stale_masters", std::vector<std::string>());
  if (done.contains("skipped")) {
    own.summary = {.gradient_norm = number_in(done.at("gradient_norm")),
                   .skipped = done.at("skipped"),
                   .learning_rate = number_in(done.at("learning_rate")),
                   .loss_scale = number_in(done.at("loss_scale"))};
  }
  const Json& progress = done.at("progress");
  if (progress.empty()) return;
  own.progress = {progress.at("steps"),
                  progress.at("applied_steps"),
                  {number_in(progress.at("loss_scale")), progress.value("tolerance", int64_t{1}),
                   progress.value("clean_steps", int64_t{0})}};
}

void supply_norm(Observation& step) {
  if (!std::isnan(step.ranks[0].summary.gradient_norm)) return;
  double squares = 0;
  for (const auto& gradient : step.script.unedited ? *step.script.unedited : step.gradients) {
    for (size_t i = 0; gradient && i < gradient->size(); ++i)
      squares += std::pow((*gradient)[i], 2);
  }
  for (RankObservation& rank : step.ranks) rank.summary.gradient_norm = std::sqrt(squares);
}

ScriptEngine read_engine(const Json& description, Topology topology) {
  ScriptEngine engine{{.topology = topology,
                       .conventions = {.own_operators = true, .hides_memory = true},
                       .is_script = true}};
  if (description.is_null()) return engine;
  scenarios::Conventions& conventions = engine.job.conventions;
  conventions.narrows_first = conventions.updates_unused = conventions.quantizes_messages = true;
  conventions.sums_locally = description.at("sums_locally");
  conventions.predivisor = description.value("predivisor", 1.0);
  conventions.shows_applied = description.at("shows_applied");
  conventions.clips_before_muon = description.value("clips_before_muon", false);
  EngineConfig& config = engine.job.config;
  config.zero.hpz = description.value("hpz", 1);
  config.accumulation_steps = description.value("micro_batches", 1);
  config.max_gradient_norm = description.at("clipping");
  config.precision.communication = dtype_in(description.at("communication"));
  config.precision.accumulation = dtype_in(description.at("accumulation"));
  config.quantization = {description.value("quantizes_weights", false),
                         description.value("quantizes_gradients", false)};
  ScriptFacts& facts = engine.facts;
  facts.counts_steps = description.contains("loss_scaling");
  if (const Json rule = description.value("loss_scaling", Json()); !rule.is_null()) {
    config.precision.loss_scale = {.dynamic = true,
                                   .window = rule.at("window"),
                                   .hysteresis = rule.at("hysteresis"),
                                   .consecutive_hysteresis = rule.at("consecutive_hysteresis"),
                                   .minimum = rule.at("minimum")};
    conventions.grows_scale_early = rule.at("grows_early");
  }
  for (const Json& parameter : description.at("parameters")) {
    const models::ParameterSpec& spec =
        models::parameters_of(engine.job.model)
            .emplace_back(models::ParameterSpec{.name = parameter.at("name"),
                                                .shape = parameter.at("shape"),
                                                .dtype = dtype_in(parameter.at("dtype")),
                                                .trainable = parameter.at("trainable")});
    if (parameter.value("persists", false)) ++engine.persistent;
    if (parameter.contains("left_out_at"))
      facts.outside_the_optimizer.emplace_back(spec.name, parameter["left_out_at"]);
    const Json settings = parameter.value("optimizer", Json());
    if (!settings.is_null() && parameter.value("is_orthogonalized", false))
      facts.orthogonalized.try_emplace(facts.steps.size());
    facts.steps.push_back(!settings.is_null());
    facts.is_replayed.push_back(settings.contains("is_replayed"));
    engine.job.optimizers.push_back(settings.is_null() ? OptimizerConfig()
                                                       : read_optimizer(settings));
    facts.due_rates.emplace_back();
    if (settings.contains("due_rate")) facts.due_rates.back() = settings["due_rate"].get<double>();
  }
  return engine;
}

std::span<const float> part_of(const State& state, int position, const std::string& part) {
  const OptimizerState& optimizer = state.optimizer.at(position);
  if (part == "weight") return state.weights[position];
  if (part == "first_moment") return optimizer.first_moment;
  if (part == "second_moment") return optimizer.second_moment;
  if (!optimizer.others.contains(part)) return {};
  return optimizer.others.at(part);
}

}  // namespace shardsim::harness::python
