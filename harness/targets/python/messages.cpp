#include "harness/targets/python/messages.h"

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

void show_shard(Observer& observer, const Message& message) {
  const Json& fields = message.fields;
  const Shape shape = fields.at("shape");
  ShardView shard{.name = message.text("name"),
                  .shape = shape,
                  .dtype = dtype_in(message.fields.at("dtype")),
                  .trainable = fields.at("trainable"),
                  .offset = fields.at("offset"),
                  .updates = fields.at("updates")};
  const Json& parts = fields.at("parts");
  const size_t numel = message.floats().size() / parts.size();
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::span<const float> part = message.floats().subspan(i * numel, numel);
    if (parts[i] == "weight") shard.weight = part;
    if (parts[i] == "first_moment") shard.first_moment = part;
    if (parts[i] == "second_moment") shard.second_moment = part;
    if (parts[i] == "gradient") {
      shard.gradient = part;
      shard.has_gradient = true;
    }
  }
  observer.on_shard(shard);
}

OptimizerConfig read_optimizer(const Json& settings) {
  OptimizerConfig config{.learning_rate = settings.at("lr"),
                         .weight_decay = settings.at("weight_decay")};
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
    show_shard(observer, message);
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

ScriptEngine read_engine(const Json& description, Topology topology) {
  ScriptEngine engine{{.topology = topology,
                       .conventions = {.own_operators = true, .hides_memory = true},
                       .is_script = true}};
  if (description.is_null()) return engine;
  scenarios::Conventions& conventions = engine.job.conventions;
  conventions.narrows_first = description.at("narrows_first");
  conventions.updates_unused = description.at("updates_unused");
  conventions.quantizes_messages = description.at("quantizes_messages");
  EngineConfig& config = engine.job.config;
  config.zero.hpz = description.at("hpz");
  config.max_gradient_norm = description.at("clipping");
  config.precision.communication = dtype_in(description.at("communication"));
  config.precision.accumulation = dtype_in(description.at("accumulation"));
  config.quantization.weights = description.at("quantizes_weights");
  for (const Json& parameter : description.at("parameters")) {
    const models::ParameterSpec& spec =
        models::parameters_of(engine.job.model)
            .emplace_back(models::ParameterSpec{.name = parameter.at("name"),
                                                .shape = parameter.at("shape"),
                                                .dtype = dtype_in(parameter.at("dtype")),
                                                .trainable = parameter.at("trainable")});
    if (parameter.at("persists")) ++engine.persistent;
    const Json& settings = parameter.at("optimizer");
    engine.job.optimizers.push_back(settings.is_null() ? OptimizerConfig()
                                                       : read_optimizer(settings));
    if (!parameter.at("is_held")) {
      if (spec.trainable) engine.facts.outside_the_optimizer.push_back(spec.name);
    } else if (settings.is_null()) {
      engine.facts.unknown_optimizer = description.at("optimizer");
    }
  }
  return engine;
}

}  // namespace shardsim::harness::python
