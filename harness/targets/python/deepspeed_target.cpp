#include "harness/targets/python/deepspeed_target.h"

#include "harness/targets/python/deepspeed_job.h"
#include "harness/targets/python/messages.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

std::map<std::string, std::vector<float>> by_name(const models::ModelSpec& model,
                                                  const models::Weights& values) {
  std::map<std::string, std::vector<float>> named;
  for (size_t p = 0; p < values.size(); ++p)
    named[models::parameters_of(model)[p].name] = values[p];
  return named;
}

// What DeepSpeed's loader would make of such a tag as a folder is not what is being tested.
std::string folder_name(const std::string& tag) {
  return concat("tag-", std::hex, Random(0).fork(tag).next());
}

}  // namespace

DeepSpeedTarget::DeepSpeedTarget(ForkServer& host, const Scenario& scenario,
                                 DeepSpeedOptions options)
    : host_(host),
      scenario_(scenario),
      options_(std::move(options)),
      folder_(host.scratch() / "checkpoints"),
      job_(scenario.job),
      exporter_(job_.model),
      injector_(scenario.faults.list, {}) {
  for (int rank = 0; rank < job_.dp(); ++rank)
    recorders_.emplace_back(rank, no_memory_, recording_);
}

DeepSpeedTarget::~DeepSpeedTarget() {
  processes_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

Observation DeepSpeedTarget::start(const models::Weights& weights) {
  if (!options_.only_initializes) require_supported(scenario_);
  host_.import({"torch", "deepspeed", "shardsim.scenario.rank"});
  if (const auto* lm = std::get_if<models::CausalLmSpec>(&job_.model)) {
    const std::string type = Json::parse(lm->config_json).at("model_type");
    host_.import({"transformers", concat("transformers.models.", type, ".modeling_", type),
                  "shardsim.scenario.language_model"});
    host_.import({"peft"}, /*optional=*/true);
  }
  script_.push_back({.fields = {{"do", "build"}}, .values = {by_name(job_.model, weights)}});
  launch(/*disturbed=*/true);
  return carry_out(script_[0]);
}

std::optional<Observation> DeepSpeedTarget::prepare(const Operation& next) {
  if (has_engine_ || next.kind == Operation::Kind::change) return std::nullopt;
  has_engine_ = true;
  return carry_out(script_.emplace_back(Order{{{"do", "initialize"}}}));
}

Observation DeepSpeedTarget::train(UseListener& listener) {
  const auto batches = [&](int rank) {
    Json list = Json::array();
    for (int i = 0; i < job_.config.accumulation_steps; ++i) {
      list.push_back(describe_batch(job_, job_.batch(i, rank)));
    }
    return list;
  };
  Observation observed = carry_out({.fields = {{"do", "train"}}, .batches = batches}, &listener);
  if (!observed.incidents.empty()) return observed;
  job_.advance(1);
  observed.state.cursor = job_.cursor;
  const double loss = mean_loss_of(observed);
  for (RankObservation& rank : observed.ranks) rank.summary.loss = loss;
  return observed;
}

Observation DeepSpeedTarget::evaluate(int64_t pass, UseListener& listener) {
  const auto batches = [&](int rank) {
    return Json::array({describe_batch(job_, job_.evaluation_batch(pass, rank))});
  };
  return carry_out({.fields = {{"do", "evaluate"}}, .shows_state = false, .batches = batches},
                   &listener);
}

Observation DeepSpeedTarget::change(int64_t position, const models::Plan& plan,
                                    const models::Weights& values) {
  const Order order{
      .fields = describe_change(scenario_.program[position].change, plan, has_engine_),
      .values = {by_name(plan.after, values)}};
  job_.model = plan.after;
  if (!has_engine_) script_.push_back(order);
  return carry_out(order);
}

Observation DeepSpeedTarget::export_to(const std::filesystem::path& folder) {
  Observation observed = carry_out(
      {.fields = {{"do", "export"}, {"folder", folder_ / "exports"}}, .shows_state = false});
  if (!observed.incidents.empty() || !options_.observes) return observed;
  exporter_.write(job_, folder, [&](std::span<const int> positions, const auto& take) {
    for (const int position : positions)
      take(position, exported_.at(job_.parameters()[position].name));
    return true;
  });
  exported_.clear();
  return observed;
}

Observation DeepSpeedTarget::save(const std::string& tag) {
  Observation observed = carry_out({{{"do", "save"},
                                     {"folder", folder_},
                                     {"tag", folder_name(tag)},
                                     {"position", {job_.step, job_.cursor}}}});
  if (std::ranges::any_of(observed.fired,
                          [](const auto& it) { return stops_the_job(it.fault.kind); })) {
    throw Unsupported(
        "a fault cut a save short, and DeepSpeed's files are not on the simulated disk");
  }
  saved_[tag] = job_.step;
  return observed;
}

Observation DeepSpeedTarget::stop() {
  processes_.reset();
  // The processes are killed, so there is no end of theirs to judge.
  return {.ranks = std::vector<RankObservation>(job_.dp()), .stand_ins = job_.dp()};
}

Observation DeepSpeedTarget::restart(const Operation& operation) {
  if (operation.dp != job_.dp()) {
    throw Unsupported(concat("DeepSpeed's load_checkpoint cannot go from ", job_.dp(), " ranks to ",
                             operation.dp));
  }
  if (!saved_.contains(operation.name)) {
    throw Unsupported(concat("the job stopped before it saved '", operation.name, "'"));
  }
  return load(operation.name, operation.hpz, /*disturbed=*/true);
}

Observation DeepSpeedTarget::inspect(const std::string& tag) {
  const int64_t step = job_.step;
  Observation observed = load(tag, job_.config.zero.hpz, /*disturbed=*/false);
  job_.step = step;
  return observed;
}

void DeepSpeedTarget::launch(bool disturbed) {
  Job first = scenario_.job;
  first.config.zero.hpz = job_.config.zero.hpz;
  Json& described = script_[0].fields["job"] = describe_job(scenario_, first);
  described["observes"] = options_.observes;

  injector_.begin(job_.dp(), job_.step, job_.step);
  processes_.reset();
  // DeepSpeed's quantizer passes over NaN, so only the finite poison can show in its results.
  processes_.emplace(host_,
                     ProcessJobOptions{.topology = job_.topology,
                                       .jobs = options_.jobs,
                                       .poison_seed = job_.quantizes_weights() ? 1 : job_.seed,
                                       .real_ranks = options_.real_ranks,
                                       .timeout = Seconds(job_.config.timeout_seconds),
                                       .role = "shardsim.scenario.rank"},
                     disturbed ? &injector_ : nullptr,
                     [&](int rank) -> Observer& { return recorders_[rank]; });
}

Observation DeepSpeedTarget::load(const std::string& tag, int hpz, bool disturbed) {
  job_.config.zero.hpz = hpz;
  step_left_ = std::exchange(job_.step, saved_.at(tag));
  launch(disturbed);
  Json script = Json::array();
  Order order{.values = {}};
  for (const Order& earlier : script_) {
    script.push_back(earlier.fields);
    order.values.push_back(earlier.values[0]);
  }
  script.push_back({{"do", "load"}, {"folder", folder_}, {"tag", folder_name(tag)}});
  order.fields = {{"do", "in_turn"}, {"orders", script}};
  Observation observed = carry_out(order);
  step_left_.reset();
  if (!observed.incidents.empty()) return observed;
  job_.step = position_.at(0);
  observed.state.cursor = job_.cursor = position_.at(1);
  return observed;
}

Observation DeepSpeedTarget::carry_out(const Order& order, UseListener* listener) {
  recording_.begin(job_, listener);
  injector_.begin(job_.dp(), job_.step, step_left_.value_or(job_.step));
  Observation& observed = recording_.observation;
  const auto order_for = [&](int rank) {
    Json fields = order.fields;
    fields["shows_state"] = order.shows_state;
    if (order.batches) {
      fields["batches"] = order.batches(rank);
      observed.ranks[rank].gradients.resize(fields["batches"].size(),
                                            Gradients(job_.parameters().size()));
    }
    return fields;
  };
  processes_->run(
      {order_for,
       [&](int rank, const Message& message, const Channel& channel, Observer& observer) {
         if (!show_to(recording_, observer, rank, message, channel))
           hear(order, rank, message, channel);
       }},
      observed);
  used_quantizer_ = used_quantizer_ || processes_->used_quantizer();
  observed.state.progress = observed.ranks[0].progress;
  observed.state.cursor = job_.cursor;
  observed.state.structure = models::structure_of(job_.model);
  return std::move(observed);
}

void DeepSpeedTarget::hear(const Order& order, int rank, const Message& message,
                           const Channel& channel) {
  RankObservation& own = recording_.observation.ranks[rank];
  const std::string& action = message.action();
  if (action == "values") {
    const auto& values = order.values.at(message.fields.at("turn"));
    const auto found = values.find(message.text("name"));
    channel.send(Json::object(),
                 found == values.end() ? Bytes() : std::as_bytes(std::span(found->second)));
  } else if (action == "gradient") {
    const int position = recording_.positions.at(message.text("name"));
    accumulate(own.gradients.at(message.fields.at("micro_batch")).at(position), message.floats());
  } else if (action == "request") {
    take_request(recording_, rank, message);
  } else if (action == "exported") {
    exported_[message.text("name")].assign(message.floats().begin(), message.floats().end());
  } else {
    read_results(message.fields, own);
    // What a release imports on first use need not cost every later job its time again.
    host_.import(message.fields.value("imported", std::vector<std::string>()), /*optional=*/true);
    for (size_t i = 0; i < own.losses.size(); ++i) options_.tick();
    if (rank == 0 && message.fields.contains("position")) position_ = message.fields["position"];
  }
}

}  // namespace shardsim::harness::python
