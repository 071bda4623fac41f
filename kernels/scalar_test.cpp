#include "kernels/kernels.h"

#include <array>
#include <cmath>
#include <vector>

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

}  // namespace
}  // namespace shardsim::kernels
