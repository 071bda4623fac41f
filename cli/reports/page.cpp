// One page that needs no script and no other file, and forbids both.
#include <algorithm>
#include <set>

#include "cli/reports/case.h"
#include "cli/reports/markup.h"
#include "cli/reports/pictures.h"

namespace shardsim::cli {
namespace {

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 900px;
       margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; display: inline }
h3 { font-size: 1rem; margin: 1.3rem 0 .4rem }
details { border-top: 1px solid #d0d7de; padding: .7rem 0 } summary { cursor: pointer }
pre, code { font: 13px/1.4 ui-monospace, monospace } pre { white-space: pre-wrap; margin: .3rem 0 }
table { border-collapse: collapse; margin: .6rem 0 }
th, td { text-align: left; vertical-align: top; padding: .1rem 1.4rem .1rem 0 }
th { color: #57606a; font-weight: normal; white-space: nowrap }
.verdict { color: #fff; border-radius: 4px; padding: .1rem .5rem; text-transform: uppercase;
           font-size: .8em; font-weight: bold; white-space: nowrap }
.pass { background: #1a7f37 } .fail { background: #c62828 } .inconclusive { background: #8a6100 }
.finding { border-left: 4px solid #c62828; background: #fdf4f4; padding: .5rem .8rem; margin: .7rem 0 }
.finding.expected { border-color: #8c959f; background: #f6f8fa }
figure { margin: 0 } figcaption { color: #57606a; font-size: 13px }
svg { width: 100%; display: block } svg text { font-size: 12px; fill: #57606a }
svg .node text { font-size: 10px; fill: #1c2128 }
svg path, svg rect, svg circle { fill: var(--ink) }
.key { margin-right: .7rem }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .3em; background: var(--ink) }
.rank { --ink: #c3d3e6 } .stand-in, .grid { --ink: #e8ebef } .culprit { --ink: #f0483e }
svg .marked { fill: none; stroke: #c62828; stroke-width: 1.5 }
.values, .observed { --ink: #2563b0 } .padding, .reference { --ink: #f2b84b }
.divider { --ink: #fff } .tick { --ink: #8c959f }
svg .observed path, svg .reference path { fill: none; stroke: var(--ink); stroke-width: 1.5 }
svg .reference path { stroke-width: 5 }
.kind-0 { --ink: #0072b2 } .kind-1 { --ink: #56b4e9 } .kind-2 { --ink: #009e73 }
.kind-3 { --ink: #cc79a7 } .kind-4 { --ink: #e69f00 } .kind-5 { --ink: #f0e442 }
</style>
)";

constexpr size_t max_shown_problems = 100;
constexpr size_t max_shown_parameters = 4;

std::string badge(const std::string& verdict) {
  return concat("<span class='verdict ", verdict, "'>", verdict, "</span>");
}

void write_problems(std::ostream& out, const Case& each) {
  for (const Problem& problem :
       std::span(each.problems).first(std::min(each.problems.size(), max_shown_problems))) {
    const bool is_expected = each.verdict == "pass";
    out << "<div class='finding" << (is_expected ? " expected'><b>Expected: " : "'><b>")
        << escaped(problem.headline()) << "</b><pre>" << escaped(problem.message) << "</pre>";
    if (!problem.replay.empty()) out << "replay: <code>" << escaped(problem.replay) << "</code>";
    out << "</div>\n";
  }
  if (each.problems.size() > max_shown_problems) {
    out << "<p>report.json has " << each.problems.size() - max_shown_problems << " more.</p>\n";
  }
}

// Of the job in which the run ended.
void write_pictures(std::ostream& out, const harness::Report& run) {
  if (run.operations.empty()) return;
  const harness::OperationLog& last = run.operations.back();
  const std::vector<harness::Finding>& findings = run.results.findings;
  std::set<int> culprits;
  // Later findings tend to follow from the first, and to blame everyone.
  if (!findings.empty()) culprits.insert(findings[0].ranks.begin(), findings[0].ranks.end());
  for (const harness::Stop& stop : run.stops) {
    if (findings.empty()) culprits.insert(stop.ranks.begin(), stop.ranks.end());
  }
  culprits.erase(culprits.lower_bound(last.topology.ranks), culprits.end());
  out << rank_map(last.topology, std::vector(culprits.begin(), culprits.end()), run.real_ranks);
  std::set<std::string> shown;
  for (const harness::Finding& finding : findings) {
    if (!finding.shape || shown.size() == max_shown_parameters ||
        !shown.insert(finding.parameter).second)
      continue;
    out << shard_picture(finding.parameter, *finding.shape,
                         {numel_of(*finding.shape), last.topology.ranks, last.hpz}, finding.ranks);
  }
  out << loss_chart(run.steps) << memory_chart(run.operations);
}

void write_case(std::ostream& out, const Case& each, bool is_open) {
  out << "<details" << (is_open ? " open" : "") << "><summary>" << badge(each.verdict) << " <h2>"
      << escaped(each.name) << "</h2></summary>\n";
  write_problems(out, each);
  if (each.run != nullptr) write_pictures(out, *each.run);
  out << "<h3>Details</h3>\n<table>\n";
  for (const auto& [name, text] : each.facts)
    out << "<tr><th>" << name << "</th><td>" << escaped(text) << "</td></tr>\n";
  for (const std::string& note : each.notes)
    out << "<tr><th>note</th><td>" << escaped(note) << "</td></tr>\n";
  out << "</table>\n</details>\n";
}

}  // namespace

std::string html_page(const std::string& command, std::span<const Case> cases) {
  const auto worst_first = {"fail", "inconclusive", "pass"};
  std::vector<std::string> counts;
  for (const char* verdict : worst_first) {
    const int64_t count = std::ranges::count(cases, verdict, &Case::verdict);
    if (count > 0) counts.push_back(cases.size() == 1 ? verdict : concat(count, " ", verdict));
  }
  const std::string title = concat("shardsim ", command, ": ", join(counts));
  std::ostringstream out;
  out << head << "<title>" << title << "</title>\n</head>\n<body>\n<h1>" << title << "</h1>\n";
  for (const char* verdict : worst_first) {
    for (const Case& each : cases) {
      if (each.verdict == verdict)
        write_case(out, each, cases.size() == 1 || each.verdict != "pass");
    }
  }
  out << "</body>\n</html>\n";
  return out.str();
}

}  // namespace shardsim::cli
