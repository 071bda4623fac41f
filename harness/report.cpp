#include "harness/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/checks/check.h"
#include "support/text.h"

namespace shardsim::harness {

using Json = nlohmann::ordered_json;

std::string_view name_of(Verdict verdict) {
  constexpr std::array names{"pass", "fail", "inconclusive"};
  return names.at(static_cast<size_t>(verdict));
}

Verdict Report::verdict() const {
  if (results.findings.empty() && !results.undecided.empty()) return Verdict::inconclusive;
  if (results.findings.empty() && depth == Depth::errors_perforce) return Verdict::inconclusive;
  if (!expected_finding.empty()) {
    const bool occurred =
        std::ranges::count(results.findings, expected_finding, &Finding::check) > 0;
    return occurred ? Verdict::pass : Verdict::fail;
  }
  if (!results.findings.empty()) return Verdict::fail;
  if (depth == Depth::errors) return Verdict::pass;
  const bool judged = std::ranges::any_of(check_kinds(), [&](const CheckKind& kind) {
    return kind.suffices && results.count_of(std::string(kind.name)) > 0;
  });
  return judged ? Verdict::pass : Verdict::inconclusive;
}

std::string Report::obstacle() const {
  if (!results.undecided.empty()) return results.undecided;
  return notes.empty() ? "the program does nothing to check" : notes.back();
}

void Report::note(const std::string& text) {
  if (std::ranges::count(notes, text) == 0) notes.push_back(text);
}

std::vector<std::string> coverage_names() {
  std::vector<std::string> names;
  for (const CheckKind& kind : check_kinds())
    std::ranges::copy(kind.covers, std::back_inserter(names));
  return names;
}

std::string Report::missed_fault() const {
  if (!silent_fault) return "";
  if (results.findings.empty()) return "no check noticed the " + silent_fault->cause;
  const Finding& first = results.findings[0];
  const int rank = silent_fault->ranks[0];
  if (first.step == silent_fault->step && std::ranges::count(first.ranks, rank) > 0) return "";
  return concat("the ", silent_fault->cause, " was blamed on ", format_ranks(first.ranks),
                " in step ", first.step, ", and not on rank ", rank, " in step ",
                silent_fault->step, "\n", first.message);
}

Json to_json(const Finding& finding) {
  return {{"check", finding.check},
          {"step", finding.step},
          {"ranks", finding.ranks},
          {"parameter", finding.parameter.empty() ? Json() : Json(finding.parameter)},
          {"message", finding.message}};
}

Json to_json(const Report& report) {
  Json steps = Json::array();
  for (const Step& step : report.steps) {
    steps.push_back({{"step", step.step},
                     {"loss", step.loss},
                     {"reference_loss", step.reference_loss ? Json(*step.reference_loss) : Json()},
                     {"grad_norm", step.gradient_norm},
                     {"skipped", step.skipped},
                     {"lr", step.learning_rate},
                     {"loss_scale", step.loss_scale}});
  }
  Json evaluations = Json::array();
  for (const auto& [step, loss] : report.evaluations) {
    evaluations.push_back({{"step", step}, {"loss", loss}});
  }
  Json checks = Json::object();
  for (const CheckKind& kind : check_kinds()) {
    if (const int64_t made = report.results.count_of(std::string(kind.name)); made > 0)
      checks[kind.name] = made;
  }
  Json findings = Json::array();
  for (const Finding& finding : report.results.findings) findings.push_back(to_json(finding));
  Json stops = Json::array();
  for (const auto& [step, ranks, cause, message] : report.stops) {
    stops.push_back({{"step", step}, {"ranks", ranks}, {"cause", cause}, {"message", message}});
  }
  Json json{{"format", 1},
            {"scenario", report.scenario},
            {"verdict", name_of(report.verdict())},
            {"digest", report.digest},
            {"target", report.target},
            {"values_checked", report.depth == Depth::values},
            {"real_ranks", report.real_ranks.empty() ? Json() : Json(report.real_ranks)},
            {"dp", report.dp},
            {"hpz", report.hpz},
            {"seed", report.seed},
            {"steps", steps},
            {"evaluations", evaluations},
            {"exports", report.exports},
            {"checks", checks},
            {"findings", findings},
            {"stops", stops},
            {"traffic",
             {{"cross_node_bytes", report.traffic.cross_node_bytes},
              {"in_node_bytes", report.traffic.in_node_bytes}}},
            {"memory", {{"peak_bytes", report.peak_bytes}}},
            {"notes", report.notes}};
  for (const auto& [edge, size, real_ranks] : report.rank_groups)
    json["rank_groups"].push_back({{"edge", edge}, {"size", size}, {"real_ranks", real_ranks}});
  if (const auto& equivalent = report.equivalent) {
    json["equivalent_job"] = {{"dp", equivalent->topology.ranks},
                              {"hpz", equivalent->hpz},
                              {"ranks_per_node", equivalent->topology.ranks_per_node},
                              {"covers", equivalent->covers},
                              {"other_edges", equivalent->other_edges},
                              {"checks", equivalent->comparisons}};
  }
  if (!report.script) return json;

  for (const char* key : {"scenario", "evaluations", "exports", "memory"}) json.erase(key);
  Json made = Json::array();
  Json left_out = Json::object();
  for (const std::string& name : coverage_names()) {
    if (!report.results.coverage.contains(name)) continue;
    const Coverage& coverage = report.results.coverage.at(name);
    if (coverage.is_whole()) made.push_back(name);
    if (!coverage.obstacle.empty()) left_out[name] = coverage.obstacle;
  }
  json.update(Json{{"script", report.scenario},
                   {"arguments", report.script->arguments},
                   {"checks_made", made},
                   {"checks_not_made", left_out},
                   {"accommodations", report.script->accommodations},
                   {"logs", report.script->logs}});
  return json;
}

}  // namespace shardsim::harness
