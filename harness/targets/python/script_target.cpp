#include "harness/targets/python/script_target.h"

#include <numeric>
#include <ranges>

#include "harness/reference/reference.h"
#include "harness/targets/python/messages.h"

namespace shardsim::harness::python {
namespace {

std::string event_of(const RankLog& log) {
  return log.pause.value("event", "exit");
}

// For training of which no value is seen.
void leave_out_training(Results& results, const std::string& reason) {
  for (const std::string& name : coverage_names()) {
    if (name != "saves") results.leave_out(name, reason);
  }
}

// Why the run cannot pass, though nothing was found. Empty if it can.
std::string what_is_unchecked(const Report& report) {
  for (const char* name : {"update", "gradients", "outputs", "weights"}) {
    const Coverage& coverage = report.results.coverage.at(name);
    if (coverage.is_whole()) continue;
    return concat(coverage.made ? "some" : "its", " values were not checked: ", coverage.obstacle,
                  "; --errors-only asks for no more than was done");
  }
  return std::ranges::all_of(report.steps, &Step::skipped) ? every_step_skipped : "";
}

}  // namespace

ScriptTarget::ScriptTarget(ForkServer& server, ScriptOptions options)
    : server_(server),
      options_(std::move(options)),
      injector_(options_.faults.list, {}),
      step_(options_.first_step),
      gradients_(options_.processes.topology.ranks),
      batches_(options_.processes.topology.ranks) {
  describe_engine(nullptr);
  options_.processes.settings["log_prefix"] = log_prefix();
  injector_.begin(job().dp(), step_, step_);
  processes_.emplace(server, options_.processes, &injector_);
}

ScriptTarget::~ScriptTarget() {
  processes_.reset();
  for (const int rank : job().real_ranks()) {
    const std::filesystem::path log = concat(log_prefix(), rank, ".log");
    std::error_code ignored;
    if (std::filesystem::file_size(log, ignored) == 0) std::filesystem::remove(log, ignored);
  }
}

std::optional<Observation> ScriptTarget::next(RunContext& run, Expectation& expected) {
  Results& results = run.report.results;
  if (std::exchange(is_paused_, false)) {
    if (auto shown = take_pause(find_pause(results), run)) return shown;
  }
  if (loaded_ && !first_state_ && !run.state.weights.empty()) first_state_ = run.state;
  if (is_restart_due(run.report)) resume(run);
  if (!results.is_clean()) return std::nullopt;
  if (!is_over_) return run_on(run);
  if (std::exchange(has_ended_, true) || options_.start == "restarted-") return std::nullopt;
  if (!resumed_ && !run.report.stops.empty()) return std::nullopt;
  expected.resumed = std::move(resumed_);
  Observation end = unobserved(Activity::end);
  end.script.loaders = loaders_;
  return end;
}

void ScriptTarget::conclude(Report& report) const {
  Results& results = report.results;
  const bool is_test = options_.processes.settings.at("is_test");
  if (results.is_clean() && report.stops.empty() && !needs_every_rank_ && !is_test) {
    require_fired(options_.faults, report);
    if (asked_for_zero3_ && !built_zero3_) {
      results.undecided = "the script asked for ZeRO-3, and no such engine was built";
    } else if (collectives_ == 0 && !has_engine_) {
      results.undecided = "the script started no collective of torch.distributed";
    }
  }
  if (results.is_clean() && report.silent_fault) results.undecided = report.missed_fault();

  std::string reason = has_engine_ ? "the run ended before a step was checked"
                                   : "the script has no model under DeepSpeed, FSDP2 or DDP";
  if (report.depth == Depth::errors) reason = "--errors-only";
  if (results.coverage["update"].made) {
    if (!results.coverage["outputs"].made)
      results.leave_out("outputs", "no call of the model was seen, as under torch.compile");
    reason = "the model's inputs held no tensor";
  }
  for (const std::string& name : coverage_names()) {
    if (!results.coverage[name].made)
      results.leave_out(name, name == "saves" ? "the script saved no file of tensors" : reason);
  }
  if (results.is_clean() && report.depth == Depth::values)
    results.undecided = what_is_unchecked(report);
  if (!results.undecided.empty()) report.note(results.undecided);
  if (report.depth == Depth::values && !results.coverage["gradients"].made)
    report.depth = Depth::errors_perforce;
}

void ScriptTarget::describe_engine(const Json& description) {
  engine_ = read_engine(description, options_.processes.topology);
  engine_.job.sums_on_the_wire = !server_.is_simulated();
  engine_.job.rounds_betas = server_.is_on_gpus();
  if (const RealRanks* real = options_.processes.real) engine_.job.stands_for = real->stands_for();
}

Observation ScriptTarget::unobserved(Activity activity) const {
  return {.activity = activity,
          .ranks = std::vector<RankObservation>(job().dp()),
          .stand_ins = job().dp()};
}

Observation ScriptTarget::run_on(RunContext& run) {
  Report& report = run.report;
  report.results.step = step_;
  injector_.begin(job().dp(), step_, step_);
  UseListener* listener = run.listen();
  for (const auto& [rank, use] : std::exchange(uses_of_next_state_, {})) {
    listener->on_use(rank, models::Positions(job().parameters())(use.text("name")),
                     use_in(use, rank));
  }
  const models::Positions position_of(job().parameters());
  const auto weights = [&](const Message& request) {
    std::vector<float> all;
    for (const Json& name : request.fields.at("names"))
      std::ranges::copy(run.state.weights.at(position_of(name)), std::back_inserter(all));
    return all;
  };
  Observation observed;
  try {
    observed = processes_->run(job(), [](int) { return Json{{"do", "go"}}; }, listener, weights);
  } catch (const NeedsEveryRank& what) {
    report.note(concat("on ", job().dp(), " ranks, the script was ended after ",
                       count_of(step_, "step"), ", since stand-ins cannot supply ", what.what()));
    needs_every_rank_ = is_over_ = true;
    return unobserved(Activity::script);
  }
  observed.activity = Activity::script;
  collectives_ += observed.collectives;
  is_paused_ = observed.is_complete();
  is_over_ = !is_paused_;

  if (listener != nullptr)
    observed.script.hides_uses = !sort_uses_after_edits(*listener, report.results);
  for (const int rank : job().real_ranks()) {
    for (const double loss : observed.ranks[rank].losses)
      losses_.insert(losses_.end(), job().copies_of(rank), loss);
    for (Message& message : processes_->logs()[rank].messages) take_fact(rank, message, report);
  }
  observed.script.loaders = loaders_;
  observed.script.has_unseen_sum = has_unseen_sum_;
  saves_.settle(observed.fired);
  if (processes_->used_quantizer()) report.script->accommodations.emplace(quantizer_note);
  if (observed.has_fault_that(sim::Promise::skipped_step) && listener == nullptr) {
    report.results.undecided = "without a step's values, a skipped one cannot be told";
  }
  // DeepSpeed compares the ranks' first passes itself, but does not say where they parted.
  for (sim::Incident& incident : observed.incidents) {
    const bool compares = incident.message.find("_same_as_other_ranks") != std::string::npos;
    if (compares && !observed.has_fault_that(sim::Promise::stop))
      incident.kind = sim::Incident::Kind::mismatch;
  }
  return observed;
}

void ScriptTarget::take_fact(int rank, Message& message, Report& report) {
  if (gradients_.take(rank, message) || saves_.take(rank, message, step_)) return;
  const std::string& action = message.action();
  if (action == "loss") {
    losses_are_divided_ = message.fields.at("is_divided");
  } else if (action == "batch") {
    batches_[rank].push_back(message.fields.at("checksum"));
    samples_.merge(message.fields.at("samples").get<std::set<int64_t>>());
  } else if (action == "loader") {
    loaders_[rank] = {message.fields.at("batches"), message.text("place"),
                      message.fields.at("is_cut")};
  } else if (action == "planned") {
    report.script->planned_job = message.fields.dump();
  } else if (action == "unchecked") {
    report.results.leave_out(message.text("name"), message.text("reason"));
  } else if (action == "asked") {
    asked_for_zero3_ = true;
  } else if (action == "accommodation") {
    report.script->accommodations.insert(message.text("text"));
  } else if (action == "note") {
    report.note(message.text("text"));
  } else if (action == "not_followed") {
    leave_out_training(report.results, message.text("reason"));
    has_unseen_sum_ = true;
  } else if (action == "summed") {
    has_unseen_sum_ = true;
  } else if (action == "built") {
    built_zero3_ = true;
  }
}

// A use is judged by the state before this run if no edit came before it, and by the state after it
// if none came later. False if none of the run's uses can be judged.
bool ScriptTarget::sort_uses_after_edits(UseListener& listener, Results& results) {
  // By parameter: which of its chances to be edited, counted from 1, changed it.
  std::map<std::string, std::set<int>> edits;
  for (const RankLog& log : processes_->logs()) {
    for (const Message& message : log.messages) {
      if (message.action() == "edited")
        edits[message.text("name")].insert(message.fields.at("edit").get<int>());
    }
  }
  const auto leave_out = [&](const std::string& name) {
    results.leave_out("weights", concat("the script edited ", name, " during step ", results.step,
                                        ", and used values that no later state shows"));
  };
  // A block's scale then follows from weights that we have not seen.
  if (job().quantizes_weights() && !edits.empty()) {
    leave_out(edits.begin()->first);
    return false;
  }
  const models::Positions position_of(job().parameters());
  for (int rank = 0; rank < job().dp(); ++rank) {
    const RankLog& log = processes_->logs()[rank];
    for (const Message& use : log.messages) {
      if (use.action() != "use_after_edit") continue;
      const std::set<int>& changes = edits[use.text("name")];
      const int chances = use.fields.at("edits");
      if (changes.empty() || *changes.begin() > chances) {
        listener.on_use(rank, position_of(use.text("name")), use_in(use, rank));
      } else if (*changes.rbegin() <= chances && event_of(log) == "update") {
        uses_of_next_state_.emplace_back(rank, use);
      } else {
        leave_out(use.text("name"));
      }
    }
  }
  return true;
}

std::string ScriptTarget::find_pause(Results& results) {
  std::set<std::string> events;
  for (const int rank : job().real_ranks()) events.insert(event_of(processes_->logs()[rank]));
  // Ranks that have left are missed at the next collective, if there is one.
  const bool has_exit = events.erase("exit") > 0;
  is_over_ = events.size() != 1;
  if (events.size() > 1)
    results.undecided = "the ranks did not come to their steps and loads in one order";
  return is_over_ || has_exit ? "" : *events.begin();
}

std::optional<Observation> ScriptTarget::take_pause(const std::string& event, RunContext& run) {
  Report& report = run.report;
  const auto has_edit = [](const RankLog& log) { return log.pause.value("is_edited", false); };
  if (event.empty() || (event == "call" && std::ranges::none_of(processes_->logs(), has_edit)))
    return std::nullopt;
  const Json pause = processes_->logs()[0].pause;
  if (event == "plain_step" || event == "step") {
    if (event == "step" && losses_.empty())
      report.results.leave_out("poison", "a step's loss did not go through engine.backward");
    ++step_;
    steps_.push_back(snapshot());
    if (options_.progress) options_.progress(step_);
    losses_.clear();
    samples_.clear();
    std::ranges::fill(batches_, std::vector<int64_t>());
    if (event == "plain_step") return std::nullopt;
    return show_step(pause, run);
  }

  // The rate that a step uses is the one from just before it.
  has_engine_ = true;
  describe_engine(pause.at("engine"));
  report.hpz = job().config.zero.hpz;
  if (event == "update") return show_state(Activity::before_update);
  if (event == "load") {
    report.results.step = step_ = pause.at("steps");
    if (steps_.empty()) loaded_ = snapshot();
    return show_state(Activity::load);
  }
  if (engine_.persistent > 0 && engine_.persistent == std::ssize(job().parameters())) {
    report.note(
        "every parameter is small enough to stay gathered, which hides bugs that a larger "
        "model has; set stage3_param_persistence_threshold to 0");
  }
  return show_state(Activity::initialize);
}

Observation ScriptTarget::show_state(Activity activity) {
  Observation shown = unobserved(activity);
  if (options_.run.depth == Depth::values) {
    shown = processes_->run(job(), [](int) { return Json{{"do", "show"}}; });
    // The script has not moved.
    shown.journals.reset();
    shown.fired.clear();
  }
  shown.activity = activity;
  shown.script = engine_.facts;
  return shown;
}

Observation ScriptTarget::show_step(const Json& pause, RunContext& run) {
  Observation shown = show_state(Activity::step);
  read_results(pause, shown.ranks[0]);
  shown.script.loss = steps_.back().loss;
  if (options_.run.depth != Depth::values || !shown.is_complete()) return shown;
  if (!first_state_ && options_.start == "restarted-") first_state_ = run.state;
  shown.script.batches = steps_.back().batches;
  gradients_.hand_over(engine_.job, shown);

  if (job().conventions.shows_applied) supply_norm(shown);
  if (!shown.ranks[0].summary.skipped && std::ranges::count(shown.script.is_replayed, true) > 0) {
    replay_update(run.state, shown);
    for (Message& message : processes_->logs()[0].messages) take_fact(0, message, run.report);
  }
  return shown;
}

// Rank 0 runs the optimizer's own class on whole parameters, for which it asks.
void ScriptTarget::replay_update(const State& before, Observation& shown) {
  const StepSummary& summary = shown.ranks[0].summary;
  const double share = job().conventions.shows_applied
                           ? 1
                           : applied_share(job().config, summary.gradient_norm, summary.loss_scale);
  const models::Positions position_of(job().parameters());
  const auto values = [&](const Message& request) {
    const int position = position_of(request.text("name"));
    if (request.text("part") != "gradient") {
      const State& state = request.fields.at("is_new") ? shown.state : before;
      const std::span<const float> part = part_of(state, position, request.text("part"));
      return std::vector(part.begin(), part.end());
    }
    std::vector<float> gradient = shown.gradients.at(position).value_or(std::vector<float>());
    for (float& value : gradient) value = static_cast<float>(value * share);
    return gradient;
  };
  Observation replayed =
      processes_->run(job(), [](int) { return Json{{"do", "replay_update"}}; }, nullptr, values);
  shown.incidents = std::move(replayed.incidents);
  shown.ranks[0].comparisons = std::move(replayed.ranks[0].comparisons);
}

Snapshot ScriptTarget::snapshot() {
  Snapshot now{.steps = step_, .samples = samples_};
  for (const RankLog& log : processes_->logs())
    now.checksums.push_back(log.pause.value("checksums", std::vector<Snapshot::Checksum>()));
  if (std::ranges::none_of(job().real_ranks(), [&](int rank) { return batches_[rank].empty(); }))
    now.batches = batches_;
  if (!losses_.empty()) {
    const int64_t terms = losses_are_divided_ ? job().dp() : std::ssize(losses_);
    now.loss = std::accumulate(losses_.begin(), losses_.end(), 0.0) / static_cast<double>(terms);
  }
  return now;
}

std::string ScriptTarget::log_prefix() const {
  return std::filesystem::absolute(options_.logs) / (options_.job_name + options_.start + "rank-");
}

}  // namespace shardsim::harness::python
