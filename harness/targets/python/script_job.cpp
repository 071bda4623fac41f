#include "harness/targets/python/script_job.h"

#include <numeric>

#include "harness/checks/recovery.h"
#include "harness/targets/python/messages.h"
#include "harness/targets/python/quantizer.h"
#include "support/text.h"

namespace shardsim::harness::python {

ScriptJob::ScriptJob(ForkServer& host, ScriptJobOptions options, ScriptReport& report)
    : options_(std::move(options)),
      report_(report),
      audit_(options_.processes.topology, options_.processes.jobs, report),
      injector_(options_.faults, {}),
      step_(options_.first_step) {
  const int dp = audit_.job().dp();
  for (int rank = 0; rank < dp; ++rank) recorders_.emplace_back(rank, no_memory_, recording_);
  injector_.begin(dp, step_, step_);
  processes_.emplace(host, options_.processes, &injector_,
                     [&](int rank) -> Observer& { return recorders_[rank]; });
}

ScriptJob::~ScriptJob() {
  processes_.reset();
  for (int rank = 0; rank < audit_.job().dp(); ++rank) {
    std::error_code ignored;
    if (std::filesystem::file_size(log_of(rank), ignored) == 0) {
      std::filesystem::remove(log_of(rank), ignored);
    }
  }
}

bool ScriptJob::advance() {
  if (is_over_) return false;
  results().step = step_;
  injector_.begin(audit_.job().dp(), step_, step_);
  Json order = std::exchange(has_started_, true) ? Json::object() : options_.order;
  order.update(Json{{"do", "go"}, {"observes", options_.observes}});
  Observation observed = run(order, audit_.begin_stretch());
  for (const Stretch& stretch : stretches_) take_facts(stretch);
  report_.history.add("script", step_, audit_.job().topology, audit_.job().config.zero.hpz,
                      observed);
  history_.collectives += observed.collectives;
  report_.run.traffic += observed.traffic;
  if (processes_->used_quantizer()) report_.accommodations.emplace(quantizer_note);
  audit_.end_stretch(stretches_, observed.fired);
  is_over_ = !completed(observed) || !results().findings.empty();
  if (is_over_) return false;

  std::map<std::string, std::vector<int>> ranks_by_event;
  for (int rank = 0; rank < audit_.job().dp(); ++rank) {
    if (observed.ranks[rank].finished) ranks_by_event[stretches_[rank].event()].push_back(rank);
  }
  if (ranks_by_event.size() > 1) {
    // Ranks that have left are missed at the next collective, if there is one.
    if (ranks_by_event.size() == 2 && ranks_by_event.contains("exit")) return true;
    results().undecided = "the ranks did not come to DeepSpeed's steps and loads in one order";
  } else if (!ranks_by_event.contains("exit")) {
    take_pause(stretches_[0].event());
  }
  is_over_ = ranks_by_event.contains("exit") || !results().findings.empty() ||
             !results().undecided.empty();
  return !is_over_;
}

Observation ScriptJob::run(const Json& order, UseListener* listener) {
  recording_.begin(audit_.job(), listener);
  stretches_.assign(audit_.job().dp(), {});
  const auto order_for = [&](int rank) {
    Json own = order;
    own["log"] = log_of(rank);
    return own;
  };
  processes_->run({order_for, std::bind_front(&ScriptJob::hear, this)}, recording_.observation);
  return std::move(recording_.observation);
}

void ScriptJob::hear(int rank, const Message& message, const Channel& channel, Observer& observer) {
  if (show_to(recording_, observer, rank, message, channel)) return;
  RankObservation& own = recording_.observation.ranks[rank];
  if (message.action() == "request") return take_request(recording_, rank, message);
  stretches_[rank].hear(message);
  if (message.action() != "done") return;
  read_results(message.fields, own);
  if (stretches_[rank].event() == "exit") processes_->retire(rank, message.text("place"));
}

void ScriptJob::take_facts(const Stretch& stretch) {
  report_.accommodations.insert(stretch.accommodations.begin(), stretch.accommodations.end());
  std::ranges::copy(stretch.losses, std::back_inserter(losses_));
  if (!stretch.losses.empty()) losses_are_divided_ = stretch.losses_are_divided;
  if (stretch.took_plain_step) {
    report_.note_not_followed("an optimizer stepped outside a ZeRO-3 engine of DeepSpeed's");
  }
  history_.asked_for_zero3 = history_.asked_for_zero3 || stretch.asked_for_zero3;
  for (const std::string& place : stretch.lost_writes) {
    report_.note(concat("a write inside GatheredParameters at ", place,
                        " was not kept, since the scope has no modifier_rank"));
  }
  if (stretch.saved) history_.last_save = step_;
  for (const Json& engine : stretch.engines) {
    history_.built_zero3 = history_.built_zero3 || engine.at("stage") == 3;
    std::string obstacle = engine.at("obstacle");
    if (obstacle.empty() && has_engine_) obstacle = "an engine was followed only until the next";
    if (!obstacle.empty()) report_.note_not_followed(obstacle);
  }
}

bool ScriptJob::completed(Observation& observed) {
  bool stops = false;
  for (const auto& [index, fault, file] : observed.fired) {
    history_.fired.insert(index);
    const Stop stop{step_,
                    {fault.rank},
                    std::string(name_of(fault.kind)),
                    observed.ranks[(fault.rank + 1) % observed.ranks.size()].error};
    if (is_silent(fault.kind) && !report_.run.silent_fault) report_.run.silent_fault = stop;
    if (fault.kind == sim::FaultKind::straggle) results().count(Check::recovery);
    if (fault.kind == sim::FaultKind::nonfinite_gradient && !(has_engine_ && options_.observes)) {
      results().undecided = "without a step's values, a skipped one cannot be told";
    }
    if (stops_the_job(fault.kind)) report_.run.stops.push_back(stop);
    stops = stops || stops_the_job(fault.kind);
  }
  if (stops) {
    check_stop(audit_.job(), observed, {}, results());
    return false;
  }
  // DeepSpeed compares the ranks' first passes itself, but does not say where they parted.
  for (sim::Incident& incident : observed.incidents) {
    if (incident.message.find("_same_as_other_ranks") != std::string::npos) {
      incident.kind = sim::Incident::Kind::mismatch;
    }
  }
  check_incidents(audit_.job(), observed, results());
  return observed.incidents.empty();
}

void ScriptJob::take_pause(const std::string& event) {
  if (event == "load") results().step = step_ = stretches_[0].pause.at("steps");
  if (event == "step" && losses_.empty()) {
    report_.note_left_out(ValueCheck::poison, "a step's loss did not go through engine.backward");
  }
  // The rate that a step used is the one from just before it.
  if (event != "plain_step" && event != "step") {
    has_engine_ = true;
    audit_.describe(stretches_[0].pause.at("engine"), event == "engine");
    report_.run.hpz = audit_.job().config.zero.hpz;
  }
  if (event == "load" && history_.steps.empty()) history_.last_load = moment();
  if (event == "step" || event == "plain_step") {
    ++step_;
    history_.steps.push_back(moment());
    losses_.clear();
  }
  if (event == "step") {
    RankObservation first;
    read_results(stretches_[0].pause, first);
    first.summary.loss = history_.steps.back().loss;
    report_.run.steps.push_back({first.summary, step_ - 1});
  }
  if (event == "plain_step" || !options_.observes) return;
  Observation shown = run({{"do", "show"}}, nullptr);
  if (!shown.incidents.empty()) return check_incidents(audit_.job(), shown, results());
  shown.state.progress = shown.ranks[0].progress;
  digest_.add(shown);
  audit_.take_state(stretches_, std::move(shown));
}

Moment ScriptJob::moment() const {
  Moment now{step_};
  if (!losses_.empty()) {
    const auto has_run = [](const Stretch& stretch) { return !stretch.pause.empty(); };
    const int64_t terms =
        losses_are_divided_ ? std::ranges::count_if(stretches_, has_run) : std::ssize(losses_);
    now.loss = std::accumulate(losses_.begin(), losses_.end(), 0.0) / static_cast<double>(terms);
  }
  for (const Stretch& stretch : stretches_) {
    now.fingerprints.push_back(stretch.pause.value("fingerprints", Json()));
  }
  return now;
}

std::filesystem::path ScriptJob::log_of(int rank) const {
  return concat(options_.log_prefix, rank, ".log");
}

}  // namespace shardsim::harness::python
