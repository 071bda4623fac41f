// The vectorised kernels agree with the scalar ones, on each instruction set of this processor.
#include <hwy/targets.h>

#include "kernels/testing.h"

namespace shardsim::kernels {
namespace {

class Vectorised final : public Subject {
 public:
  explicit Vectorised(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  ~Vectorised() override { hwy::SetSupportedTargetsForTest(0); }

  const Kernels& kernels() const override { return cpu(); }
};

std::vector<Candidate> instruction_sets() {
  std::vector<Candidate> candidates;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    candidates.push_back({hwy::TargetName(target), [target](std::string& /*why_not*/) {
                            return std::make_unique<Vectorised>(target);
                          }});
  }
  return candidates;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Agreement, testing::ValuesIn(instruction_sets()),
                         testing::PrintToStringParamName());

TEST(VectorKernels, DequantizesAShardThatNoCacheHolds) {
  constexpr int64_t numel = (1 << 22) + 5;
  // With blocks of 1002, only some runs begin where a store past the cache may.
  const Quantizer quantizer{8, 1002, 128};
  std::vector<float> values(numel);
  for (int64_t i = 0; i < numel; ++i) values[i] = static_cast<float>(i % 1009) - 500;
  std::vector<std::byte> bytes(quantizer.encoded_bytes(numel));
  const Elements wire(bytes.data(), std::ssize(bytes), DType::byte);
  cpu().quantize({{{Elements(values), 0, numel}}}, {wire}, 1, quantizer);
  const auto decoded_by = [&](const Kernels& kernels) {
    std::vector<float> decoded(numel);
    kernels.dequantize(std::array{Wire<ConstElements>{wire}}, {{{Elements(decoded), 0, numel}}},
                       quantizer);
    return decoded;
  };
  const std::vector<float> expected = decoded_by(scalar());
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    EXPECT_TRUE(decoded_by(Vectorised(target).kernels()) == expected) << hwy::TargetName(target);
}

}  // namespace
}  // namespace shardsim::kernels
