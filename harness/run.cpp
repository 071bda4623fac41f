#include "harness/run.h"

#include "harness/observations/digest.h"
#include "harness/reference/reference.h"
#include "harness/situations.h"

namespace shardsim::harness {
namespace {

using sim::Promise;

// Nothing unless the ranks have said which elements they hold.
std::optional<Job> with_ranges(const Job& job, const Observation& observed) {
  if (observed.ranks.empty() || observed.ranks[0].ranges.empty()) return std::nullopt;
  Job placed = job;
  placed.ranges.resize(job.parameters().size());
  for (const int rank : job.real_ranks()) {
    for (const auto& [position, range] : observed.ranks[rank].ranges)
      placed.ranges[position][rank] = range;
  }
  return placed;
}

// The checks of one job, and the state that they hold it to.
class Judge final : private UseListener {
 public:
  Judge(const Target& target, Report& report, const RunOptions& options)
      : target_(target), report_(report), options_(options) {
    for (const CheckKind& kind : check_kinds()) checks_.push_back(kind.make());
  }

  RunContext context() {
    return {report_, state_, [this] { return listen(); }};
  }

  void take(Observation observed, const Expectation& expected) {
    has_spoiled_gradient_ = has_spoiled_gradient_ || observed.has_fault_that(Promise::skipped_step);
    const std::optional<Job> placed = with_ranges(target_.job(), observed);
    CheckInput input{placed ? *placed : target_.job(),
                     observed,
                     expected,
                     state_,
                     computing(),
                     false,
                     has_spoiled_gradient_,
                     options_.jobs,
                     options_.tick};
    input.has_values =
        report_.depth == Depth::values && observed.is_complete() && !input.expects_errors();

    Results& results = report_.results;
    for (size_t i = 0; i < checks_.size(); ++i) {
      const CheckKind& kind = check_kinds()[i];
      results.check = kind.name;
      if (input.has_values || !kind.needs_values) checks_[i]->judge(input, results);
    }
    if (!results.note.empty()) report_.note(results.note);
    record_faults(observed);
    if (!input.is(Activity::inspection)) record(input);
    situations_.add(input, results.is_clean(), report_.situations);

    narrowed_.reset();
    if (input.is(Activity::step)) has_spoiled_gradient_ = false;
    if (input.has_values && observed.shows_state()) state_ = std::move(observed.state);
  }

  std::string digest() const { return digest_.hex(); }

 private:
  const models::Weights& computing() const { return narrowed_ ? *narrowed_ : state_.weights; }

  UseListener* listen() {
    if (state_.weights.empty()) return nullptr;
    narrowed_ = computing_weights(target_.job(), state_.weights);
    listeners_.clear();
    for (const auto& check : checks_) {
      if (UseListener* listener = check->listen(target_.job(), computing()))
        listeners_.push_back(listener);
    }
    return this;
  }

  void on_use(int rank, int parameter, const ParameterUse& use) override {
    for (UseListener* listener : listeners_) listener->on_use(rank, parameter, use);
  }

  void on_quantized(int rank, const QuantizedMessage& message) override {
    for (UseListener* listener : listeners_) listener->on_quantized(rank, message);
  }

  void record_faults(const Observation& observed) {
    Results& results = report_.results;
    for (const auto& [index, fault, file] : observed.fired) {
      std::erase(report_.unfired_faults, index);
      Stop stop{results.step, {fault.rank}, std::string(fault.kind->name)};
      if (fault.kind->promise == Promise::none && !report_.silent_fault)
        report_.silent_fault = stop;
      if (fault.kind->promise != Promise::stop) continue;
      stop.message = observed.ranks[(fault.rank + 1) % observed.ranks.size()].error;
      report_.stops.push_back(std::move(stop));
    }
    if (observed.has_fault_that(Promise::stop) && report_.silent_fault && results.is_clean()) {
      results.undecided =
          concat("the job stopped before the ", report_.silent_fault->cause, " could show");
    }
  }

  void record(const CheckInput& input) {
    const Observation& observed = input.observed;
    const int64_t step = report_.results.step;
    report_.history.add(input.job, step, observed);
    for (const RankObservation& rank : observed.ranks)
      report_.peak_bytes = std::max(report_.peak_bytes, rank.memory.peak_bytes);
    if (input.is(Activity::script)) report_.traffic += observed.traffic;
    if (!observed.is_complete()) return;

    if (input.is(Activity::step)) {
      report_.steps.push_back(
          {observed.ranks[0].summary, step, std::exchange(report_.results.reference_loss, {})});
      if (input.job.is_script) report_.steps.back().loss = observed.script.loss;
      report_.traffic += observed.traffic;
    }
    if (input.is(Activity::evaluation))
      report_.evaluations.push_back({step, mean_loss_of(input.job, observed)});
    if (input.is(Activity::export_model) && input.has_values)
      report_.exports.push_back(input.expected.folder);

    // A scenario's other states follow from these, and a restart must not change its digest.
    const bool is_new = input.is(Activity::step) || input.is(Activity::evaluation) ||
                        (input.is(Activity::build) && input.has_values);
    if (input.job.is_script ? observed.shows_state() : is_new) digest_.add(observed);
  }

  const Target& target_;
  Report& report_;
  const RunOptions& options_;
  std::vector<std::unique_ptr<Check>> checks_;  // By kind.
  std::vector<UseListener*> listeners_;
  State state_;
  std::optional<models::Weights> narrowed_;  // During a pass, unless it computes with the masters.
  bool has_spoiled_gradient_ = false;
  Digest digest_;
  Situations situations_;
};

}  // namespace

void follow(Target& target, Report& report, const RunOptions& options) {
  Judge judge(target, report, options);
  RunContext context = judge.context();
  try {
    while (report.results.is_clean()) {
      Expectation expected;
      std::optional<Observation> observed = target.next(context, expected);
      if (!observed) break;
      if (options.on_observed) {
        Job job = target.job();
        job.step = report.results.step;  // A script's does not count them.
        options.on_observed(job, *observed);
      }
      judge.take(std::move(*observed), expected);
    }
  } catch (const Unsupported& reason) {
    report.is_config_refused = dynamic_cast<const RefusedConfig*>(&reason) != nullptr;
    report.results.undecided = reason.what();
  }
  report.digest = judge.digest();
}

Report run(Target& target, Report report, const scenarios::Faults& faults,
           const RunOptions& options) {
  report.depth = options.depth;
  for (size_t i = 0; i < faults.list.size(); ++i) report.unfired_faults.push_back(i);
  follow(target, report, options);
  target.conclude(report);

  const std::vector<models::ParameterSpec>& parameters = target.job().parameters();
  for (Finding& finding : report.results.findings) {
    const int position = models::Positions(parameters)(finding.parameter);
    if (position >= 0) finding.shape = parameters[position].shape;
    report.history.keep(finding.ranks);
  }
  report.history.finish();
  return report;
}

void require_fired(const scenarios::Faults& faults, const Report& report) {
  const bool cut_short = !report.results.is_clean() && report.verdict() != Verdict::pass;
  if (report.unfired_faults.empty() || cut_short) return;
  const size_t index = report.unfired_faults[0];
  throw formats::InputError(
      faults.locations[index],
      concat("the fault ", scenarios::format_fault(faults.list[index]),
             " never fired: the rank makes no call there at which it can fire"));
}

}  // namespace shardsim::harness
