#include "cli/validate_events.h"

#include <iomanip>
#include <iostream>
#include <mutex>

#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using harness::Report;
using harness::Verdict;

constexpr std::string_view marker = "shardsim-event ";

std::string describe(const harness::validation::Difference& difference) {
  return concat("step ", difference.step, difference.parameter.empty() ? "" : ", ",
                difference.parameter, difference.rank ? concat(", rank ", *difference.rank) : "");
}

std::string summarise(const harness::validation::Validation& validation) {
  const auto& [simulated, real, comparison] = validation;
  std::ostringstream out;
  out << real.scenario << "\n";
  print_row(out, "job",
            concat("dp ", real.dp, ", hpZ ", real.hpz > 1 ? concat(real.hpz) : "off", ", seed ",
                   real.seed));
  const std::array<std::pair<std::string, const Report*>, 2> sides{
      {{"simulated", &simulated}, {"real", &real}}};
  for (const auto& [side, report] : sides) {
    print_row(out, side,
              concat(name_of(report->verdict()), ", ", count_of(std::ssize(report->steps), "step"),
                     ", digest ", report->digest));
  }
  const int64_t collectives = comparison.collectives();
  print_row(out, "compared",
            concat(collectives > 0 ? count_of(collectives, "collective") + ", " : "",
                   count_of(comparison.values(), "value")));
  if (comparison.rounding()) {
    print_row(
        out, "note",
        concat("the real run rounds otherwise from ", describe(*comparison.rounding()), " on"));
  }
  if (!comparison.undecided().empty() && comparison.undecided() != real.results.undecided)
    print_row(out, "note", comparison.undecided());
  for (const std::string& note : real.notes) print_row(out, "note", note);
  for (const auto& [side, report] : sides) {
    if (report->verdict() != Verdict::fail) continue;
    for (const auto& finding : report->results.findings) {
      out << cli::describe(finding, "FAIL " + side);
    }
  }
  if (const auto& difference = comparison.difference()) {
    out << "FAIL difference  " << describe(*difference) << "\n" << indented(difference->message, 2);
  }
  return out.str();
}

std::string obstacle_of(const harness::validation::Validation& validation) {
  const auto& [simulated, real, comparison] = validation;
  if (!comparison.undecided().empty()) return comparison.undecided();
  return (simulated.verdict() == Verdict::inconclusive ? simulated : real).obstacle();
}

}  // namespace

ValidateEvent start_event(int processes) {
  return {{"processes", processes}};
}

ValidateEvent event_of(const harness::validation::Validation& validation, double seconds) {
  ValidateEvent event{{"report", to_json(validation)},
                      {"text", summarise(validation)},
                      {"last_line", concat(upper_case(validation.verdict()), " in ", std::fixed,
                                           std::setprecision(1), seconds, " s\n")}};
  if (validation.verdict() == Verdict::inconclusive) event["obstacle"] = obstacle_of(validation);
  return event;
}

// As in a campaign, a generated fault need not fire. In a file, one that does not is bad input.
ValidateEvent event_of(const harness::validation::Source& source,
                       harness::validation::Validation validation, double seconds) {
  ValidateEvent event = ValidateEvent::object();
  if (!validation.simulated.unfired_faults.empty() && !source.json.empty()) {
    for (Report* report : {&validation.simulated, &validation.real}) {
      if (report->results.findings.empty()) report->expected_finding = {};
    }
  } else if (source.json.empty()) {
    try {
      harness::require_fired(source.read().faults, validation.simulated);
    } catch (const formats::InputError& error) {
      event["refusal"] = error.what();
      validation.simulated.results = {.undecided = error.what()};
      validation.simulated.notes = {error.what()};
    }
  }
  event.update(event_of(validation, seconds));
  event["flags"] = flags_of(source.overrides);
  if (!source.json.empty()) event["yaml"] = formats::format_yaml(ValidateEvent::parse(source.json));
  return event;
}

ValidateEvent event_of(const harness::validation::JobEnd& ending) {
  const auto& [cause, culprits, message] = ending.stop;
  constexpr std::array names{"done", "fail", "refusal", "inconclusive"};
  ValidateEvent event{{"end", names.at(static_cast<size_t>(ending.kind))}};
  if (ending.kind == harness::validation::JobEnd::Kind::lost_rank) {
    event["finding"] = {{"check", cause == mpi::Stop::Cause::timeout ? "collectives" : "error"},
                        {"ranks", culprits},
                        {"message", message}};
  } else if (!message.empty()) {
    event["message"] = message;
  }
  return event;
}

void relay(const ValidateEvent& event) {
  std::string line(marker);
  for (const char letter : event.dump(-1, ' ', false, ValidateEvent::error_handler_t::replace)) {
    line += letter == '<' ? "\\u003c" : std::string(1, letter);
  }
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::cout << line + "\n" << std::flush;
}

std::optional<ValidateEvent> parse_relayed(std::string line) {
  // If asked to, mpirun puts a tag before a line, and again wherever it has had to cut it.
  constexpr std::string_view tag_end = "<stdout>:";
  const size_t before = line.find(tag_end);
  for (size_t at = before; at != std::string::npos && at >= before;
       at = line.find(tag_end, at - before)) {
    line.erase(at - before, before + tag_end.size());
  }
  const size_t at = line.find(marker);
  if (at == std::string::npos) return std::nullopt;
  ValidateEvent event =
      ValidateEvent::parse(line.substr(at + marker.size()), nullptr, /*allow_exceptions=*/false);
  if (event.is_discarded()) {
    throw std::runtime_error("mpirun garbled a result: " + line.substr(0, 200));
  }
  return event;
}

}  // namespace shardsim::cli
