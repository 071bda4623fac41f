#include "kernels/kernels.h"

#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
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
  scalar().pack({{{a, 0, 2}, {b, 2, 1}}}, {wire, 4}, 2);
  EXPECT_THAT(wire, ElementsAre(2, 4, 12, 6, 8, 0, 10, 0, 0, 0, 0, 0));

  std::vector<float> back(5);
  scalar().unpack({wire, 4}, {{{back, 0, 2}}});
  EXPECT_THAT(back, ElementsAre(2, 4, 6, 8, 10));
}

TEST(ScalarKernels, SumKeepsTheOrderOfItsTerms) {
  const std::array values{1e8F, 1.0F, -1e8F, 1.0F};
  const ConstElements all = values;
  const std::array terms{all.slice(0, 1), all.slice(1, 1), all.slice(2, 1), all.slice(3, 1)};
  float total = 0;
  scalar().sum({{{terms, std::span(&total, 1)}}});
  EXPECT_EQ(total, 1);
}

TEST(ScalarKernels, SquaresDoNotOverflow) {
  const std::vector<float> tensor{0x3p100F, 0x4p100F};
  double total = 0;
  scalar().sum_of_squares(std::array{ConstElements(tensor)}, &total);
  EXPECT_EQ(std::sqrt(total), 0x5p100);
}

TEST(ScalarKernels, AdamsFirstStepIsTheLearningRate) {
  float weight = 1;
  const float gradient = -3;
  float first = 0;
  float second = 0;
  scalar().adam({{{{&weight, 1}, std::span(&gradient, 1), &first, &second, 0.1F / 0.5F, 0.5F}}},
                {.beta1 = 0.5, .one_minus_beta1 = 0.5, .beta2 = 0.75, .one_minus_beta2 = 0.25});
  EXPECT_THAT((std::array{weight, first, second}), ElementsAre(FloatEq(1.1F), -1.5F, 2.25F));
}

std::vector<float> round_trip(const std::vector<float>& values, const Quantizer& quantizer,
                              std::vector<uint8_t>* encoded = nullptr) {
  const int64_t numel = std::ssize(values);
  std::vector<uint8_t> bytes(quantizer.encoded_bytes(numel));
  const Elements cells(bytes.data(), std::ssize(bytes), DType::byte);
  scalar().quantize({{{values, 0, numel}}}, {cells}, 1, quantizer);
  std::vector<float> decoded(numel);
  scalar().dequantize(std::array{Wire<ConstElements>{cells}}, {{{decoded, 0, numel}}}, quantizer);
  if (encoded != nullptr) *encoded = bytes;
  return decoded;
}

TEST(ScalarKernels, APeakOf128ClipsThePositiveExtremeAndRoundsTiesToEven) {
  EXPECT_THAT(round_trip({128, -128, 2.5, 3.5, 0, 0, 0, 0, -0.25}, {8, 4, 128}),
              ElementsAre(127, -128, 2, 4, 0, 0, 0, 0, -0.25));
}

TEST(ScalarKernels, TheFirstOfTwoFourBitCodesIsTheUpperHalf) {
  std::vector<uint8_t> encoded;
  EXPECT_THAT(round_trip({7, -1.2, 3}, {4, 4, 7}, &encoded), ElementsAre(7, -1, 3));
  EXPECT_THAT(encoded, ElementsAre(0x7f, 0x30, 0, 0, 0x80, 0x3f));
}

TEST(ScalarKernels, QuantizationNeverHidesAnOverflow) {
  using testing::IsNan;
  EXPECT_THAT(round_trip({NAN, 1, 1, -INFINITY, 1e-44, 0, -7}, {4, 2, 7}),
              ElementsAre(IsNan(), IsNan(), IsNan(), IsNan(), 0, 0, -7));
}

TEST(ScalarKernels, AnEditKeepsThePrecisionOfTheOtherMasters) {
  std::vector<float> master{1.001, 1.001};
  const std::array edited{to_bf16(1), to_bf16(2)};
  scalar().reconcile({edited.data(), 2, DType::bf16}, master);
  EXPECT_THAT(master, ElementsAre(1.001F, 2));
}

// Hands out unaligned buffers from one array of noise. Comparing the whole array afterwards also
// shows a write outside a buffer.
class Arena {
 public:
  Arena() : floats_(40'000) {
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

  Elements take(int64_t count, DType dtype) {
    const std::span<float> floats = take(count);
    const std::vector<float> values(floats.begin(), floats.end());
    const Elements elements(floats.data(), count, dtype);
    if (dtype == DType::byte) return elements;
    // Within fp16's range, because the bits of a NaN that arithmetic makes are not defined.
    for (int64_t i = 0; i < count; ++i) elements.set(i, std::clamp(values[i], -6e4F, 6e4F));
    return elements;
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

  // `one` and `other` run through all pairs of types.
  struct Case {
    const Kernels& kernels;
    Arena& arena;
    int64_t size;
    DType one;
    DType other;
  };

  template <typename Call>
  static void expect_scalar_bits(const Call& call) {
    const Arena fresh;
    for (const int64_t size : {0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 1000}) {
      for (const DType one : training_dtypes) {
        for (const DType other : training_dtypes) {
          Arena expected = fresh;
          Arena actual = fresh;
          call(Case{scalar(), expected, size, one, other});
          call(Case{cpu(), actual, size, one, other});
          EXPECT_TRUE(actual.bits() == expected.bits())
              << size << " elements, " << name_of(one) << " and " << name_of(other);
        }
      }
    }
  }
};

TEST_P(VectorKernels, Copy) {
  expect_scalar_bits([](const Case& c) {
    c.kernels.copy({{{c.arena.take(c.size, c.one), c.arena.take(c.size + 19, c.other)},
                     {{}, c.arena.take(c.size, c.one)}}});
  });
}

// Every 16-bit value, the ties between neighbours, and what lies just beside those.
TEST_P(VectorKernels, ConvertsEveryEdge) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    std::vector<uint16_t> patterns(1 << 16);
    std::iota(patterns.begin(), patterns.end(), 0);
    const ConstElements all(patterns.data(), std::ssize(patterns), dtype);
    std::vector<float> values(patterns.size());
    cpu().copy({{{all, values}}});
    for (int64_t i = 0; i < all.numel; ++i) {
      ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(all.get(i))) << i;
    }

    for (size_t i = 1; i < patterns.size(); ++i) {
      const float tie = values[i - 1] / 2 + values[i] / 2;
      values.insert(values.end(), {tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    values.insert(values.end(), {65519.996F, 65520, 1e9, 3.4e38, -3.4e38, 1e-45});
    std::vector<uint16_t> expected(values.size());
    std::vector<uint16_t> actual(values.size());
    scalar().copy({{{values, {expected.data(), std::ssize(values), dtype}}}});
    cpu().copy({{{values, {actual.data(), std::ssize(values), dtype}}}});
    EXPECT_TRUE(actual == expected) << name_of(dtype);
  }
}

TEST_P(VectorKernels, PackAndUnpack) {
  for (const int64_t rows : {1, 3, 64}) {
    expect_scalar_bits([&](const Case& c) {
      const int64_t width = (c.size + rows - 1) / rows;
      const auto round = [&](DType dtype) {
        const Elements wire = c.arena.take(rows * (2 * width + 1), dtype);
        if (dtype != DType::byte) {
          c.kernels.pack({{{c.arena.take(c.size, c.one), 0, width},
                           {{}, width, width},
                           {c.arena.take(1), 2 * width, 1}}},
                         {wire, rows}, 0.3F);
        }
        c.kernels.unpack({wire, rows}, {{{c.arena.take(c.size, dtype), 0, width},
                                         {c.arena.take(1, dtype), 2 * width, 1}}});
      };
      round(c.other);
      round(DType::byte);
    });
  }
}

TEST_P(VectorKernels, Sum) {
  expect_scalar_bits([](const Case& c) {
    const Elements in_place = c.arena.take(c.size, c.one);
    const std::vector<ConstElements> terms{in_place, c.arena.take(c.size, c.other),
                                           c.arena.take(c.size)};
    c.kernels.sum(
        {{{std::span(terms).first(1), c.arena.take(c.size, c.other)}, {terms, in_place}}});
  });
}

TEST_P(VectorKernels, SumOfSquares) {
  expect_scalar_bits([](const Case& c) {
    double total = 0;
    const std::vector<ConstElements> tensors{c.arena.take(c.size, c.one), c.arena.take(5),
                                             c.arena.take(c.size, c.other)};
    c.kernels.sum_of_squares(tensors, &total);
    std::ranges::copy(std::bit_cast<std::array<float, 2>>(total), c.arena.take(2).begin());
  });
}

TEST_P(VectorKernels, QuantizeAndDequantize) {
  for (const Quantizer quantizer :
       {Quantizer{8, 256, 128}, {8, 18, 128}, {4, 34, 7}, {4, 600, 8}}) {
    for (const int64_t rows : {1, 3}) {
      expect_scalar_bits([&](const Case& c) {
        const int64_t width = (c.size + rows - 1) / rows;
        const int64_t bytes = quantizer.encoded_bytes(width);
        std::vector<Wire<ConstElements>> terms;
        for (const float special : {0.0F, c.size % 2 == 0 ? NAN : -INFINITY}) {
          const Elements wire = c.arena.take(rows * 2 * bytes, DType::byte);
          const Elements tensor = c.arena.take(c.size, c.one);
          if (c.size > 30) tensor.set(5, special);
          c.kernels.quantize({{{tensor, 0, width}, {{}, bytes, width}}}, {wire, rows}, 0.3F,
                             quantizer);
          terms.push_back({wire, rows});
        }
        c.kernels.dequantize(
            terms,
            {{{c.arena.take(c.size, c.other), 0, width}, {c.arena.take(c.size), bytes, width}}},
            quantizer);
      });
    }
  }
}

TEST_P(VectorKernels, Adam) {
  expect_scalar_bits([](const Case& c) {
    const std::span<float> second = c.arena.take(c.size);
    for (float& value : second) value *= value;
    c.kernels.adam(
        {{{c.arena.take(c.size), c.arena.take(c.size, c.one), c.arena.take(c.size).data(),
           second.data(), 0.03F, 0.2F, c.arena.take(c.size, c.other)}}},
        {0.7F, 0.1F, 0.99F, 0.9F, 0.1F, 0.999F, 0.001F, 1e-3F});
  });
}

TEST_P(VectorKernels, Sgd) {
  for (const bool nesterov : {false, true}) {
    expect_scalar_bits([&](const Case& c) {
      c.kernels.sgd({{{c.arena.take(c.size), c.arena.take(c.size, c.one),
                       c.arena.take(c.size).data(), 0.8F, c.arena.take(c.size, c.other)},
                      {c.arena.take(c.size), c.arena.take(c.size)}}},
                    {0.7F, 0.1F, 0.3F, 0.9F, nesterov});
    });
  }
}

TEST_P(VectorKernels, Reconcile) {
  expect_scalar_bits([](const Case& c) {
    const std::span<float> master = c.arena.take(c.size);
    const Elements edited = c.arena.take(c.size, c.one);
    for (int64_t i = 0; i < c.size; i += 3) edited.set(i, master[i]);
    c.kernels.reconcile(edited, master);
  });
}

std::vector<int64_t> instruction_sets() {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  return {targets.begin(), targets.end()};
}

INSTANTIATE_TEST_SUITE_P(On, VectorKernels, testing::ValuesIn(instruction_sets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace shardsim::kernels
