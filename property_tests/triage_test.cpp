#include "property_tests/triage.h"

#include "property_tests/known.h"
#include "support/formats/document.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

using testing::ElementsAre;

constexpr const char* symptom = "gradients: element # is wrong";

// On one rank, with these keys in its layer.
Failure failure_with(const std::string& keys) {
  const std::string text =
      concat("{format: 1, topology: {dp: 1}, program: [{train: 1}], model: {kind: probe, layers: ",
             "[{name: a, params: {w: [2]}, ", keys, "}]}}");
  return {formats::to_json(formats::parse_yaml(text, "")),
          {harness::Verdict::fail, "gradients", "element 1 is wrong"},
          true,
          true};
}

void add(Triage& triage, int64_t index, const std::string& keys) {
  const Failure failure = failure_with(keys);
  triage.add({index, {}, failure, features_of(failure.scenario)});
}

std::vector<std::string> summary_of(const Triage& triage) {
  std::vector<std::string> lines;
  for (const Bug* bug : triage.bugs()) {
    lines.push_back(concat(std::array{"old", "unshrunk", "new"}[static_cast<size_t>(bug->state)],
                           " ", bug->cases.size(), ": ", join(bug->cause.needs)));
  }
  return lines;
}

TEST(Triage, ANewBugDoesNotHideBehindTheMessageOfAnOldOne) {
  Triage triage({Cause{symptom, {"a leaf"}}});
  add(triage, 0, "leaf: true");
  add(triage, 1, "repeat: 2, frozen: true");
  add(triage, 2, "leaf: true, repeat: 2");
  triage.take_shrunk(*triage.bugs()[1], failure_with("repeat: 2"));
  EXPECT_THAT(summary_of(triage), ElementsAre("old 2: a leaf", "new 1: a repeated layer"));
}

TEST(Triage, CasesThatLackWhatTheShrunkOneNeedsAreAnotherBug) {
  Triage triage;
  add(triage, 0, "leaf: true, frozen: true");
  add(triage, 1, "repeat: 2");
  add(triage, 2, "leaf: true, repeat: 2");
  triage.take_shrunk(*triage.bugs()[0], failure_with("leaf: true"));
  EXPECT_THAT(summary_of(triage), ElementsAre("new 2: a leaf", "unshrunk 1: a repeated layer"));
}

TEST(Triage, ACaseThatShrinksToAnOldBugIsThatBug) {
  Triage triage({Cause{symptom, {"a leaf"}}});
  add(triage, 0, "repeat: 2");
  triage.take_shrunk(*triage.bugs()[0], failure_with("leaf: true"));
  EXPECT_THAT(summary_of(triage), ElementsAre("old 1: a leaf"));
}

TEST(Cause, AnErrorIsToldByWhereItAroseAndNotByItsLine) {
  const auto raised_at = [](const std::string& place) {
    return symptom_of("error", concat("KeyError in get: 7\n  deepspeed/engine.py:1 in step\n  ",
                                      place, " in get\n  torch/_tensor.py:5 in item"));
  };
  EXPECT_EQ(raised_at("deepspeed/a.py:10"), "error: KeyError in get: # at deepspeed/a.py:get");
  EXPECT_EQ(raised_at("deepspeed/a.py:10"), raised_at("deepspeed/a.py:99"));
  EXPECT_NE(raised_at("deepspeed/a.py:10"), raised_at("deepspeed/b.py:10"));
}

TEST(Cause, TheLengthOfAListOfNumbersIsNoPartOfASymptom) {
  EXPECT_EQ(symptom_of("error", "failed on dict_keys([0])"),
            symptom_of("error", "failed on dict_keys([0, 1, 2])"));
}

TEST(Cause, ABaselineWithoutNeedsTakesThemFromItsScenarios) {
  const TemporaryFolder folder;
  folder.write("gradients.yaml", formats::format_yaml(failure_with("leaf: true").scenario));
  const std::vector<Cause> causes = read_baseline(folder.write(
      "report.json", R"({"findings": [{"check": "gradients", "message": "element 4 is wrong",
                                       "cause": "", "scenario": "moved/gradients.yaml"}]})"));
  EXPECT_TRUE(causes.at(0).explains(symptom, {"a leaf", "hpZ"}));
  EXPECT_FALSE(causes.at(0).explains(symptom, {"hpZ"}));
}

TEST(Cause, ABugThatWasFixedIsNotKnownOnLaterReleases) {
  const TemporaryFolder folder;
  folder.write("a.yaml", formats::format_yaml(failure_with("leaf: true").scenario) +
                             "deepspeed: [{fails: [0.9.0], cause: x}, {passes: [0.10.0]}]");
  EXPECT_EQ(read_known_findings(folder.path(), "deepspeed", "0.9.5").size(), 1);
  EXPECT_EQ(read_known_findings(folder.path(), "deepspeed", "0.11.0").size(), 0);
}

}  // namespace
}  // namespace shardsim::fuzz
