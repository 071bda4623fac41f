#include "sim/fiber.h"

#include <cerrno>
#include <stdexcept>
#include <thread>

#include "support/testing.h"

namespace shardsim::sim {
namespace {

using testing::ElementsAre;

thread_local int own_number = 0;

struct FiberTest : testing::TestWithParam<Fiber::Switch> {};

TEST_P(FiberTest, KeepsItsThreadLocalStorageWhoeverResumesIt) {
  Fiber first(GetParam());
  Fiber second(GetParam());
  std::vector<int> seen;
  const auto counting_from = [&](Fiber& fiber, int number) {
    fiber.assign([&fiber, &seen, number] {
      const std::thread::id id = std::this_thread::get_id();
      own_number = number;
      errno = number + 1;
      fiber.yield();
      seen.insert(seen.end(), {own_number, errno});
      EXPECT_EQ(std::this_thread::get_id(), id);
    });
  };
  counting_from(first, 10);
  counting_from(second, 20);
  first.resume();
  second.resume();
  EXPECT_FALSE(first.has_returned());
  std::thread([&] { first.resume(); }).join();
  second.resume();
  EXPECT_TRUE(first.has_returned());
  EXPECT_THAT(seen, ElementsAre(10, 11, 20, 21));
  EXPECT_EQ(own_number, 0);
}

TEST_P(FiberTest, MayYieldWhileItHandlesAnException) {
  Fiber fiber(GetParam());
  std::string rethrown;
  fiber.assign([&] {
    try {
      try {
        throw std::runtime_error("the fiber's");
      } catch (...) {
        fiber.yield();
        throw;
      }
    } catch (const std::runtime_error& error) {
      rethrown = error.what();
    }
  });
  fiber.resume();
  EXPECT_EQ(std::current_exception(), nullptr);
  fiber.resume();
  EXPECT_EQ(rethrown, "the fiber's");
}

TEST_P(FiberTest, APoolGivesTheSameThreadAgain) {
  FiberPool pool(GetParam());
  std::vector<int> seen;
  for (int i = 0; i < 2; ++i) {
    std::unique_ptr<Fiber> fiber = pool.take();
    fiber->assign([&] { seen.push_back(own_number++); });
    fiber->resume();
    pool.give_back(std::move(fiber));
  }
  EXPECT_THAT(seen, ElementsAre(0, 1));
}

INSTANTIATE_TEST_SUITE_P(Switches, FiberTest,
                         testing::Values(Fiber::Switch::in_user_space, Fiber::Switch::in_kernel));

}  // namespace
}  // namespace shardsim::sim
