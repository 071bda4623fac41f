#include "kernels/kernels.h"

#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "support/random.h"
#include "support/testing.h"

namespace shardsim::kernels {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

TEST(ScalarKernels, PackRunsDownTheRowsAndPadsWithZeros) {
  const std::vector<float> a{1, 2, 3, 4, 5};
  const std::vector<float> b{6};
  std::vector<float> wire(12, -1);
  scalar().pack({{{a, 0, 2}, {b, 2, 1}}}, {wire.data(), 4, 3}, 2);
  EXPECT_THAT(wire, ElementsAre(2, 4, 12, 6, 8, 0, 10, 0, 0, 0, 0, 0));

  std::vector<float> back(5);
  scalar().unpack({wire.data(), 4, 3}, {{{back, 0, 2}}});
  EXPECT_THAT(back, ElementsAre(2, 4, 6, 8, 10));
}

TEST(ScalarKernels, SumKeepsTheOrderOfItsTerms) {
  const std::array values{1e8F, 1.0F, -1e8F, 1.0F};
  const std::array terms{values.data(), &values[1], &values[2], &values[3]};
  float total = 0;
  scalar().sum({{{terms, {&total, 1}}}});
  EXPECT_EQ(total, 1);
}

TEST(ScalarKernels, SquaresDoNotOverflow) {
  const std::vector<float> tensor{0x3p100F, 0x4p100F};
  double total = 0;
  scalar().sum_of_squares({{std::span(tensor)}}, &total);
  EXPECT_EQ(std::sqrt(total), 0x5p100);
}

TEST(ScalarKernels, AdamsFirstStepIsTheLearningRate) {
  float weight = 1;
  const float gradient = -3;
  float first = 0;
  float second = 0;
  scalar().adam({{{{&weight, 1}, &gradient, &first, &second, 0.1F / 0.5F, 0.5F}}},
                {.beta1 = 0.5, .one_minus_beta1 = 0.5, .beta2 = 0.75, .one_minus_beta2 = 0.25});
  EXPECT_THAT((std::array{weight, first, second}), ElementsAre(FloatEq(1.1F), -1.5F, 2.25F));
}

// Hands out unaligned buffers from one array of noise. Comparing the whole array afterwards also
// shows a write outside a buffer.
class Arena {
 public:
  Arena() : floats_(20'000) {
    Random random(7);
    for (float& value : floats_) {
      value = static_cast<float>(random.normal() * std::exp(4 * random.normal()));
    }
  }

  std::span<float> take(size_t count) {
    used_ += count + 1;
    EXPECT_LE(used_, floats_.size());
    return std::span(floats_).subspan(used_ - count, count);
  }

  std::vector<uint32_t> bits() const {
    std::vector<uint32_t> all;
    all.reserve(floats_.size());
    for (const float value : floats_) all.push_back(std::bit_cast<uint32_t>(value));
    return all;
  }

 private:
  std::vector<float> floats_;
  size_t used_ = 0;
};

// Runs once for each instruction set that this processor has.
class VectorKernels : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  template <typename Call>
  static void expect_scalar_bits(const Call& call) {
    for (const int64_t size : {0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 1000}) {
      Arena expected;
      Arena actual;
      call(scalar(), expected, size);
      call(cpu(), actual, size);
      EXPECT_TRUE(actual.bits() == expected.bits()) << size << " elements";
    }
  }
};

TEST_P(VectorKernels, Copy) {
  expect_scalar_bits([](const Kernels& kernels, Arena& arena, int64_t size) {
    kernels.copy({{{arena.take(size), arena.take(size + 19)}, {{}, arena.take(size)}}});
  });
}

TEST_P(VectorKernels, PackAndUnpack) {
  for (const int64_t rows : {1, 3, 64}) {
    expect_scalar_bits([&](const Kernels& kernels, Arena& arena, int64_t size) {
      const int64_t width = (size + rows - 1) / rows;
      const int64_t row_numel = 2 * width + 1;
      float* wire = arena.take(rows * row_numel).data();
      kernels.pack(
          {{{arena.take(size), 0, width}, {{}, width, width}, {arena.take(1), 2 * width, 1}}},
          {wire, rows, row_numel}, 0.3F);
      kernels.unpack({wire, rows, row_numel},
                     {{{arena.take(size), 0, width}, {arena.take(1), 2 * width, 1}}});
    });
  }
}

TEST_P(VectorKernels, Sum) {
  expect_scalar_bits([](const Kernels& kernels, Arena& arena, int64_t size) {
    const std::span<float> in_place = arena.take(size);
    const std::vector<const float*> terms{in_place.data(), arena.take(size).data(),
                                          arena.take(size).data()};
    kernels.sum({{{std::span(terms).first(1), arena.take(size)}, {terms, in_place}}});
  });
}

TEST_P(VectorKernels, SumOfSquares) {
  expect_scalar_bits([](const Kernels& kernels, Arena& arena, int64_t size) {
    double total = 0;
    kernels.sum_of_squares({{arena.take(size), arena.take(5), arena.take(size)}}, &total);
    std::ranges::copy(std::bit_cast<std::array<float, 2>>(total), arena.take(2).begin());
  });
}

TEST_P(VectorKernels, Adam) {
  expect_scalar_bits([](const Kernels& kernels, Arena& arena, int64_t size) {
    const std::span<float> second = arena.take(size);
    for (float& value : second) value *= value;
    kernels.adam({{{arena.take(size), arena.take(size).data(), arena.take(size).data(),
                    second.data(), 0.03F, 0.2F}}},
                 {0.7F, 0.1F, 0.99F, 0.9F, 0.1F, 0.999F, 0.001F, 1e-3F});
  });
}

TEST_P(VectorKernels, Sgd) {
  for (const bool nesterov : {false, true}) {
    expect_scalar_bits([&](const Kernels& kernels, Arena& arena, int64_t size) {
      kernels.sgd({{{arena.take(size), arena.take(size).data(), arena.take(size).data(), 0.8F},
                    {arena.take(size), arena.take(size).data()}}},
                  {0.7F, 0.1F, 0.3F, 0.9F, nesterov});
    });
  }
}

std::vector<int64_t> instruction_sets() {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  return {targets.begin(), targets.end()};
}

INSTANTIATE_TEST_SUITE_P(On, VectorKernels, testing::ValuesIn(instruction_sets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace shardsim::kernels
