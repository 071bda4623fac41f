#include "cli/validate_events.h"

#include <iostream>

#include "cli/own_files.h"
#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "support/text.h"

namespace shardsim::cli {

using harness::Verdict;

void ValidateOutput::show(const ValidateEvent& event) {
  const std::scoped_lock lock(mutex_);
  if (event.contains("processes")) processes_ = event["processes"];
  if (event.contains("report")) {
    show_result(event);
    // In case this process does not live to conclude.
    write_reports(common_, report_of(count("fail") > 0 ? Verdict::fail : Verdict::inconclusive));
  }
  if (event.contains("end") && !has_ended()) end_ = event;
}

void ValidateOutput::show_result(const ValidateEvent& event) {
  const ValidateEvent& report = event["report"];
  const bool is_first = verdicts_.empty();
  ++verdicts_[report["verdict"]];
  if (event.contains("obstacle")) ++obstacles_[event["obstacle"]];
  if (event.contains("refusal")) {
    std::cerr << "shardsim: " << event["refusal"].get<std::string>() << "\n";
    refused_ = true;
  }
  const bool fails = report["verdict"] == "fail";
  std::string file = report["scenario"];
  if (!event.contains("yaml")) {
    reports_.push_back(report);
  } else if (fails) {
    file = write_scenario(common_.folder(), "validate", event["yaml"]);
    findings_.push_back(report);
    findings_.back().update(ValidateEvent{{"scenario", file}, {"replay", replay_of(event, file)}});
  } else {
    return;
  }
  if (common_.json) return;
  std::cout << (is_first ? "" : "\n") << event["text"].get<std::string>()
            << (fails ? "  replay: " + replay_of(event, file) + "\n" : "")
            << event["last_line"].get<std::string>() << std::flush;
}

std::string ValidateOutput::replay_of(const ValidateEvent& event, const std::string& file) const {
  if (event.contains("replay")) return event["replay"];
  std::string command =
      concat(shell_word(common_.program), " validate ", shell_word(file), " --backend ",
             arguments_.backend, event["flags"].get<std::string>(), " --processes ", processes_);
  if (arguments_.device) command += " --device " + *arguments_.device;
  if (arguments_.timeout_seconds != ValidateArguments().timeout_seconds) {
    command += concat(" --timeout ", arguments_.timeout_seconds);
  }
  if (arguments_.hostfile) command += " --hostfile " + shell_word(*arguments_.hostfile);
  if (!common_.passed_on.empty()) command += " --";
  for (const std::string& word : common_.passed_on) command += " " + shell_word(word);
  return command;
}

int64_t ValidateOutput::count(const std::string& verdict) const {
  return verdicts_.contains(verdict) ? verdicts_.at(verdict) : 0;
}

ValidateEvent ValidateOutput::report_of(Verdict verdict) const {
  ValidateEvent report{{"format", 1}, {"verdict", name_of(verdict)}};
  if (arguments_.cases) {
    report.update(ValidateEvent{
        {"cases", total()}, {"inconclusive", count("inconclusive")}, {"obstacles", obstacles_}});
  } else if (has_ended() && end_["end"] == "done") {
    return reports_.size() == 1 ? reports_[0] : reports_;
  } else {
    report.update(ValidateEvent{{"simulated", nullptr}, {"real", nullptr}});
  }
  if (!has_ended()) report["notes"] = {"the job has not finished"};
  report["findings"] = findings_;
  if (end_.contains("finding")) report["findings"].push_back(end_["finding"]);
  if (end_.contains("message")) report["notes"] = {end_["message"]};
  if (reports_.empty()) return report;
  ValidateEvent all = reports_;
  all.push_back(report);
  return all;
}

ExitCode ValidateOutput::conclude(bool may_write) {
  const std::scoped_lock lock(mutex_);
  const std::string end = end_["end"];
  if (end_.contains("message")) {
    std::cerr << "shardsim: " << end_["message"].get<std::string>() << "\n";
  }
  if (end == "refusal" && verdicts_.empty()) return ExitCode::bad_input;

  const bool judged =
      end == "done" && (arguments_.cases ? count("pass") > 0 : count("pass") == total());
  Verdict verdict = judged ? Verdict::pass : Verdict::inconclusive;
  if (count("fail") > 0 || end == "fail") verdict = Verdict::fail;
  if (!common_.json) {
    if (end == "fail") {
      const ValidateEvent& finding = end_["finding"];
      std::cout << "FAIL " << finding["check"].get<std::string>() << "  the job was ended\n"
                << indented(finding["message"], 2);
    }
    if (arguments_.cases && total() > 0) {
      std::cout << count_of(total(), "case") << " on up to " << processes_
                << " processes: " << count("fail") << " failed, " << count("inconclusive")
                << " could not be judged\n";
      for (const auto& [reason, cases] : obstacles_)
        std::cout << "  " << cases << ": " << reason << "\n";
      std::cout << upper_case(verdict) << "\n";
    } else if (total() > 1) {
      std::cout << "\n" << count("pass") << " of " << total() << " scenarios passed\n";
    }
  }
  CommonArguments where = common_;
  if (!may_write) where.out.reset();
  const ExitCode code = cli::conclude(where, report_of(verdict), verdict);
  settle_claims(common_.folder());  // Under mpirun, the process may end without returning.
  return refused_ || end == "refusal" ? ExitCode::bad_input : code;
}

}  // namespace shardsim::cli
