#include "property_tests/guide.h"

#include <gtest/gtest.h>

namespace shardsim::fuzz {
namespace {

// Of so many cases, on a target whose one bug needs `feature`.
int failures_in(int cases, const std::string& feature, bool learns) {
  Guide guide({.framework = "fsdp2", .learns = learns});
  int failures = 0;
  for (int index = 0; index < cases; ++index) {
    const nlohmann::ordered_json document = guide.draw(index);
    const bool fails = features_of(document).contains(feature);
    failures += fails ? 1 : 0;
    guide.learn(document, fails ? Trial{harness::Verdict::fail, "error", "a bug"}
                                : Trial{harness::Verdict::pass});
  }
  return failures;
}

TEST(Guide, SteersAroundABugWithoutRulingItOut) {
  constexpr int cases = 600;
  ASSERT_GT(failures_in(cases, "groups", /*learns=*/false), cases / 4);
  const int steered = failures_in(cases, "groups", /*learns=*/true);
  EXPECT_LT(steered, cases / 10);
  EXPECT_GT(steered, 5);
}

}  // namespace
}  // namespace shardsim::fuzz
