#include <algorithm>

#include <iomanip>
#include <pugixml.hpp>
#include "cli/reports/case.h"
#include "cli/reports/markup.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

std::string as_time(double seconds) {
  return concat(std::fixed, std::setprecision(3), seconds);
}

std::string problems_of(const Case& each) {
  std::string text;
  for (const Problem& problem : each.problems) {
    text += concat(problem.headline(), "\n", problem.message, "\n",
                   problem.replay.empty() ? "" : "replay: " + problem.replay + "\n");
  }
  return text;
}

// An inconclusive run is an error, because CI systems count a skipped test as good news.
void add_case(pugi::xml_node suite, const Case& each) {
  pugi::xml_node node = suite.append_child("testcase");
  node.append_attribute("classname") = suite.attribute("name").value();
  node.append_attribute("name") = printable(each.name).c_str();
  node.append_attribute("time") = as_time(each.seconds).c_str();
  if (each.verdict != "pass") {
    const Problem first = each.problems.empty()
                              ? Problem{each.verdict, each.notes.empty() ? "" : each.notes.back()}
                              : each.problems[0];
    pugi::xml_node problem = node.append_child(each.verdict == "fail" ? "failure" : "error");
    problem.append_attribute("type") = printable(first.check).c_str();
    problem.append_attribute("message") = printable(first.headline()).c_str();
    problem.text() = printable(problems_of(each)).c_str();
  }
  std::string output;
  for (const auto& [label, text] : each.facts) output += concat(label, ": ", text, "\n");
  for (const std::string& note : each.notes) output += "note: " + note + "\n";
  if (each.verdict == "pass") output += problems_of(each);
  node.append_child("system-out").text() = printable(output).c_str();
}

}  // namespace

std::string junit_xml(const std::string& command, std::span<const Case> cases) {
  pugi::xml_document document;
  pugi::xml_node all = document.append_child("testsuites");
  pugi::xml_node suite = all.append_child("testsuite");
  suite.append_attribute("name") = ("shardsim." + command).c_str();
  suite.append_attribute("skipped") = 0;
  double seconds = 0;
  for (const Case& each : cases) {
    seconds += each.seconds;
    add_case(suite, each);
  }
  for (pugi::xml_node node : {all, suite}) {
    node.append_attribute("tests") = cases.size();
    node.append_attribute("failures") = std::ranges::count(cases, "fail", &Case::verdict);
    node.append_attribute("errors") = std::ranges::count(cases, "inconclusive", &Case::verdict);
    node.append_attribute("time") = as_time(seconds).c_str();
  }
  std::ostringstream out;
  document.save(out, "  ");
  return out.str();
}

}  // namespace shardsim::cli
