#include <algorithm>
#include <iomanip>

#include "cli/reports/case.h"
#include "cli/reports/markup.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

std::string problems_of(const Case& each) {
  std::string text;
  for (const Problem& problem : each.problems) {
    text += concat(problem.headline(), "\n", problem.message, "\n",
                   problem.replay.empty() ? "" : "replay: " + problem.replay + "\n");
  }
  return text;
}

// An inconclusive run is an error, because CI systems count a skipped test as good event.
void write_case(std::ostream& out, const std::string& suite, const Case& each) {
  out << "    <testcase classname=\"" << suite << "\" name=\"" << escaped(each.name) << "\" time=\""
      << each.seconds << "\">\n";
  if (each.verdict != "pass") {
    const char* tag = each.verdict == "fail" ? "failure" : "error";
    const Problem first = each.problems.empty()
                              ? Problem{each.verdict, each.notes.empty() ? "" : each.notes.back()}
                              : each.problems[0];
    out << "      <" << tag << " type=\"" << escaped(first.check) << "\" message=\""
        << escaped(first.headline()) << "\">" << escaped(problems_of(each)) << "</" << tag << ">\n";
  }
  out << "      <system-out>";
  for (const auto& [label, text] : each.facts) out << label << ": " << escaped(text) << "\n";
  for (const std::string& note : each.notes) out << "note: " << escaped(note) << "\n";
  if (each.verdict == "pass") out << escaped(problems_of(each));
  out << "</system-out>\n    </testcase>\n";
}

}  // namespace

std::string junit_xml(const std::string& command, std::span<const Case> cases) {
  const std::string suite = "shardsim." + command;
  double seconds = 0;
  for (const Case& each : cases) seconds += each.seconds;
  const std::string totals =
      concat(" tests=\"", cases.size(), "\" failures=\"",
             std::ranges::count(cases, "fail", &Case::verdict), "\" errors=\"",
             std::ranges::count(cases, "inconclusive", &Case::verdict), "\" time=\"", std::fixed,
             std::setprecision(3), seconds, "\"");
  std::ostringstream out;
  out << std::fixed << std::setprecision(3) << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      << "<testsuites" << totals << ">\n  <testsuite name=\"" << suite << "\" skipped=\"0\""
      << totals << ">\n";
  for (const Case& each : cases) write_case(out, suite, each);
  out << "  </testsuite>\n</testsuites>\n";
  return out.str();
}

}  // namespace shardsim::cli
