#include "cli/validate_output.h"

#include <iomanip>
#include <iostream>

#include "cli/scenario_files.h"
#include "cli/summary.h"
#include "formats/document.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using scenarios::Report;
using scenarios::Verdict;

constexpr std::string_view marker = "shardsim-news ";

std::string describe(const validation::Difference& difference) {
  return concat("step ", difference.step, difference.parameter.empty() ? "" : ", ",
                difference.parameter, difference.rank ? concat(", rank ", *difference.rank) : "");
}

std::string summarise(const validation::Validation& validation) {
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
  print_row(out, "compared",
            concat(count_of(comparison.collectives(), "collective"), ", ",
                   count_of(comparison.values(), "value")));
  if (comparison.rounding()) {
    print_row(out, "note",
              concat("NCCL's sums round otherwise from ", describe(*comparison.rounding()), " on"));
  }
  if (!comparison.undecided().empty()) print_row(out, "note", comparison.undecided());
  for (const std::string& note : real.notes) print_row(out, "note", note);
  for (const auto& [side, report] : sides) {
    if (report->verdict() != Verdict::fail) continue;
    for (const auto& finding : report->ledger.findings) {
      out << cli::describe(finding, "FAIL " + side);
    }
  }
  if (const auto& difference = comparison.difference()) {
    out << "FAIL difference  " << describe(*difference) << "\n" << indented(difference->message, 2);
  }
  return out.str();
}

}  // namespace

News news_of_start(int processes) {
  return {{"processes", processes}};
}

// As in a campaign, a generated fault need not fire. In a file, one that does not is bad input.
News news_of(const validation::Source& source, validation::Validation validation, double seconds) {
  News news;
  if (!validation.simulated.unfired_faults.empty() && !source.json.empty()) {
    for (Report* report : {&validation.simulated, &validation.real}) {
      if (report->ledger.findings.empty()) report->expected_finding.reset();
    }
  } else if (source.json.empty()) {
    try {
      scenarios::require_fired(source.read(), validation.simulated);
    } catch (const formats::InputError& error) {
      news["refusal"] = error.what();
      validation.simulated.ledger = {.undecided = error.what()};
      validation.simulated.notes = {error.what()};
    }
  }
  news["report"] = to_json(validation);
  news["text"] = summarise(validation);
  news["last_line"] = concat(shout(validation.verdict()), " in ", std::fixed, std::setprecision(1),
                             seconds, " s\n");
  news["flags"] = flags_of(source.overrides);
  if (!source.json.empty()) news["yaml"] = formats::format_yaml(News::parse(source.json));
  return news;
}

News news_of_loss(const mpi::Stop& stop) {
  const bool is_late = stop.cause == mpi::Stop::Cause::timeout;
  return {{"end", "fail"},
          {"finding",
           {{"check", is_late ? "collectives" : "error"},
            {"ranks", stop.culprits},
            {"message", stop.message}}}};
}

News news_of_error(const std::exception& error) {
  const bool is_bad_input = dynamic_cast<const formats::InputError*>(&error) != nullptr;
  return {{"end", is_bad_input ? "refusal" : "inconclusive"}, {"message", error.what()}};
}

News news_of_end() {
  return {{"end", "done"}};
}

void relay(const News& news) {
  std::cout << concat(marker, news.dump(-1, ' ', false, News::error_handler_t::replace), "\n")
            << std::flush;
}

// mpirun may put a tag before it.
std::optional<News> parse_relayed(const std::string& line) {
  const size_t at = line.find(marker);
  if (at == std::string::npos) return std::nullopt;
  News news = News::parse(line.substr(at + marker.size()), nullptr, /*allow_exceptions=*/false);
  if (news.is_discarded()) {
    throw std::runtime_error("mpirun garbled a result: " + line.substr(0, 200));
  }
  return news;
}

void ValidateOutput::show(const News& news) {
  const std::scoped_lock lock(mutex_);
  if (news.contains("processes")) processes_ = news["processes"];
  if (news.contains("report")) show_result(news);
  if (news.contains("end") && (!has_ended() || end_["end"] == "done")) end_ = news;
}

void ValidateOutput::show_result(const News& news) {
  const News& report = news["report"];
  const bool is_first = verdicts_.empty();
  ++verdicts_[report["verdict"]];
  if (news.contains("refusal")) {
    std::cerr << "shardsim: " << news["refusal"].get<std::string>() << "\n";
    refused_ = true;
  }
  const bool fails = report["verdict"] == "fail";
  std::string file = report["scenario"];
  if (!news.contains("yaml")) {
    reports_.push_back(report);
  } else if (fails) {
    file = write_scenario(common_.out.value_or("out"), "validate", news["yaml"]);
    findings_.push_back(report);
    findings_.back().update(News{{"scenario", file}, {"replay", replay_of(news, file)}});
  } else {
    return;
  }
  if (common_.json) return;
  std::cout << (is_first ? "" : "\n") << news["text"].get<std::string>()
            << (fails ? "  replay: " + replay_of(news, file) + "\n" : "")
            << news["last_line"].get<std::string>() << std::flush;
}

std::string ValidateOutput::replay_of(const News& news, const std::string& file) const {
  return concat(shell_word(common_.program), " validate ", shell_word(file), " --backend ",
                arguments_.backend, arguments_.device ? " --device " + *arguments_.device : "",
                news["flags"].get<std::string>(), " --processes ", processes_);
}

News ValidateOutput::report_of(Verdict verdict) const {
  const bool is_whole = end_["end"] == "done";
  News report{{"format", 1}, {"verdict", name_of(verdict)}};
  if (arguments_.cases) {
    int64_t cases = 0;
    for (const auto& [name, count] : verdicts_) cases += count;
    report.update(News{
        {"cases", cases},
        {"inconclusive", verdicts_.contains("inconclusive") ? verdicts_.at("inconclusive") : 0}});
  } else if (is_whole) {
    return reports_.size() == 1 ? reports_[0] : reports_;
  } else {
    report.update(News{{"simulated", nullptr}, {"real", nullptr}});
  }
  report["findings"] = findings_;
  if (end_.contains("finding")) report["findings"].push_back(end_["finding"]);
  if (end_.contains("message")) report["notes"] = {end_["message"]};
  if (reports_.empty()) return report;
  News all = reports_;
  all.push_back(report);
  return all;
}

ExitCode ValidateOutput::conclude() {
  const std::scoped_lock lock(mutex_);
  const std::string end = end_["end"];
  if (end_.contains("message")) {
    std::cerr << "shardsim: " << end_["message"].get<std::string>() << "\n";
  }
  if (end == "refusal" && verdicts_.empty()) return ExitCode::bad_input;

  const auto count = [&](const char* name) {
    return verdicts_.contains(name) ? verdicts_.at(name) : 0;
  };
  const int64_t total = count("pass") + count("fail") + count("inconclusive");
  const bool judged =
      end == "done" && (arguments_.cases ? count("pass") > 0 : count("pass") == total);
  Verdict verdict = judged ? Verdict::pass : Verdict::inconclusive;
  if (count("fail") > 0 || end == "fail") verdict = Verdict::fail;
  if (!common_.json) {
    if (end == "fail") {
      const News& finding = end_["finding"];
      std::cout << "FAIL " << finding["check"].get<std::string>() << "  the job was ended\n"
                << indented(finding["message"], 2);
    }
    if (arguments_.cases && total > 0) {
      std::cout << count_of(total, "case") << " on up to " << processes_
                << " processes: " << count("fail") << " failed, " << count("inconclusive")
                << " could not be judged\n"
                << shout(verdict) << "\n";
    } else if (total > 1) {
      std::cout << "\n" << count("pass") << " of " << total << " scenarios passed\n";
    }
  }
  const ExitCode code = cli::conclude(common_, report_of(verdict), verdict);
  return refused_ || end == "refusal" ? ExitCode::bad_input : code;
}

}  // namespace shardsim::cli
