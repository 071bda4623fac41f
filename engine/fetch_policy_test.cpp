#include "engine/fetch_policy.h"

#include <set>

#include "support/random.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim::engine {
namespace {

using testing::ElementsAre;

// Each request of one pass as "-released !fetched +prefetched", for parameters of 10 elements.
std::vector<std::string> run_pass(FetchPolicy& policy, const std::vector<int>& order,
                                  Pass pass = Pass::training) {
  std::vector<std::string> log;
  policy.begin_pass(pass);
  for (const int id : order) {
    const auto [release, fetch, prefetch] = policy.request({id});
    log.push_back(concat("-", join(release, ""), " !", join(fetch, ""), " +", join(prefetch, "")));
  }
  policy.end_pass();
  return log;
}

std::vector<std::string> second_pass(ZeroConfig config, const std::vector<int>& first,
                                     const std::vector<int>& second) {
  config.persistent_parameter_numel = 0;
  FetchPolicy policy(config, std::vector<int64_t>(4, 10));
  run_pass(policy, first);
  run_pass(policy, {3}, Pass::evaluation);  // Which must not disturb the training trace.
  return run_pass(policy, second);
}

TEST(FetchPolicy, WithoutATraceItFetchesOnDemand) {
  EXPECT_THAT(second_pass({}, {}, {0, 1, 0}), ElementsAre("- !0 +", "-0 !1 +", "-1 !0 +"));
}

TEST(FetchPolicy, PrefetchesOneBucketAhead) {
  EXPECT_THAT(second_pass({.prefetch_numel = 20}, {0, 1, 2, 3}, {0, 1, 2, 3}),
              ElementsAre("- !0 +12", "-0 ! +3", "-1 ! +", "-2 ! +"));
}

TEST(FetchPolicy, KeepsOnlyWhatIsReusedWithinTheDistance) {
  const std::vector order{0, 1, 2, 1, 0};
  EXPECT_THAT(second_pass({.prefetch_numel = 0, .max_reuse_distance_numel = 11}, order, order),
              ElementsAre("- !0 +", "-0 !1 +", "- !2 +", "-2 ! +", "-1 !0 +"));
  EXPECT_THAT(second_pass({.prefetch_numel = 0, .max_reuse_distance_numel = 10}, order, order),
              ElementsAre("- !0 +", "-0 !1 +", "-1 !2 +", "-2 !1 +", "-1 !0 +"));
}

TEST(FetchPolicy, LeavingTheTraceDropsWhatWasPrefetched) {
  EXPECT_THAT(second_pass({}, {0, 1, 2}, {0, 2, 3}), ElementsAre("- !0 +12", "-01 ! +", "-2 !3 +"));
}

TEST(FetchPolicy, PersistentParametersStayUntilTheyChange) {
  FetchPolicy policy({.persistent_parameter_numel = 10, .persistent_total_numel = 15},
                     std::vector<int64_t>{11, 10, 6, 5});
  EXPECT_THAT(policy.begin_pass(Pass::training).prefetch, ElementsAre(1, 3));
  EXPECT_THAT(policy.end_pass().release, ElementsAre());
  policy.forget(3);
  EXPECT_THAT(policy.begin_pass(Pass::training).prefetch, ElementsAre(3));
}

void carry_out(const FetchPolicy::Decision& decision, std::set<int>& gathered) {
  for (const int id : decision.release) EXPECT_EQ(gathered.erase(id), 1);
  for (const int id : decision.fetch) EXPECT_TRUE(gathered.insert(id).second);
  for (const int id : decision.prefetch) EXPECT_TRUE(gathered.insert(id).second);
}

void check_pass(FetchPolicy& policy, const std::vector<std::set<int>>& requests,
                const std::vector<int64_t>& sizes, int64_t budget) {
  std::set<int> gathered;
  carry_out(policy.begin_pass(Pass::training), gathered);
  for (const std::set<int>& request : requests) {
    carry_out(policy.request({request.begin(), request.end()}), gathered);
    EXPECT_TRUE(std::ranges::includes(gathered, request));
    int64_t cached = 0;
    for (const int id : gathered) cached += request.contains(id) ? 0 : sizes[id];
    EXPECT_LE(cached, budget);
  }
  carry_out(policy.end_pass(), gathered);
  EXPECT_TRUE(gathered.empty());
}

TEST(FetchPolicy, ServesEveryRequestWithinTheBudget) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    const auto any_id = [&] { return static_cast<int>(random.below(6)); };
    std::vector<int64_t> sizes(6);
    for (int64_t& size : sizes) size = 1 + random.below(9);
    const ZeroConfig config{.prefetch_numel = random.below(30),
                            .persistent_parameter_numel = 0,
                            .max_live_numel = random.below(30),
                            .max_reuse_distance_numel = random.below(40)};
    std::vector<std::set<int>> requests(12);
    for (auto& request : requests) request = {any_id(), any_id()};
    FetchPolicy policy(config, sizes);
    for (int pass = 0; pass < 5; ++pass) {
      if (random.below(3) == 0) requests[random.below(12)] = {any_id()};
      check_pass(policy, requests, sizes, config.max_live_numel);
    }
  }
}

}  // namespace
}  // namespace shardsim::engine
