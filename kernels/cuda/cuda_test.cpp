// Linked twice: with CUDA, and with its emulation.
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/testing.h"
#include "support/testing.h"

namespace shardsim::kernels {
namespace {

using testing::Each;
using testing::ElementsAre;

// On a stream of its own, so that work on the default one would be out of order.
class Gpu final : public Subject {
 public:
  static std::unique_ptr<Subject> make(std::string& why_not) {
    why_not = cuda::count_gpus().why_none;
    return why_not.empty() ? std::make_unique<Gpu>() : nullptr;
  }

  ~Gpu() override { cudaStreamSynchronize(stream_.get()); }

  const Kernels& kernels() const override { return kernels_; }
  bool is_gpu() const override { return true; }

  std::shared_ptr<std::byte> allocate(int64_t size_bytes) const override {
    return {static_cast<std::byte*>(queue_.allocate(size_bytes)),
            [this](std::byte* block) { queue_.free(block); }};
  }
  void transfer(std::span<const std::byte> from, std::byte* to) const override {
    queue_.enqueue_copy(from, to);
    queue_.synchronise();
  }

 private:
  cuda::Stream stream_{0};
  cuda::Queue queue_{0, stream_.get()};
  cuda::CudaKernels kernels_{queue_};
};

class OnGpu : public Agreement {
 protected:
  Elements make(int64_t numel, DType dtype) {
    return {blocks_.emplace_back(subject->allocate(numel * element_bytes(dtype))).get(), numel,
            dtype};
  }

  Elements holding(const std::vector<float>& values) {
    const Elements elements = make(std::ssize(values), DType::f32);
    subject->transfer(std::as_bytes(std::span(values)), elements.data);
    return elements;
  }

  std::vector<float> read(ConstElements elements) const {
    std::vector<std::byte> bytes(elements.bytes().size());
    subject->transfer(elements.bytes(), bytes.data());
    return widened({bytes.data(), elements.numel, elements.dtype});
  }

 private:
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

// Only the start of each row is used, so the second need not be there in full.
TEST_P(OnGpu, RowsMayBeMoreThanTwoToThe32BytesApart) {
  constexpr int64_t pitch_bytes = (int64_t{1} << 32) + 6;
  const Kernels& kernels = subject->kernels();
  const Elements tensor = holding({1, 2, -4, 8, 16, -32});
  const Wire<Elements> bytes{
      {make(pitch_bytes + 64, DType::byte).data, 2 * pitch_bytes, DType::byte}, 2};
  const Wire<Elements> halves{{bytes.cells.data, pitch_bytes, DType::bf16}, 2};

  const Elements unpacked = make(6, DType::bf16);
  kernels.pack({{{tensor, 1, 3}}}, halves, 2);
  kernels.unpack({halves.cells, 2}, {{{unpacked, 1, 3}}});
  EXPECT_THAT(read(halves.at(1, 1, 3)), ElementsAre(16, 32, -64));
  EXPECT_THAT(read(unpacked), ElementsAre(2, 4, -8, 16, 32, -64));

  kernels.quantize({{{tensor, 1, 3}}}, bytes, 1, {8, 4, 128});
  kernels.dequantize(std::array{Wire<ConstElements>{bytes.cells, 2}}, {{{unpacked, 1, 3}}},
                     {8, 4, 128});
  EXPECT_THAT(read(unpacked), ElementsAre(1, 2, -4, 8, 16, -32));
}

// With more tiles than its launch has blocks.
TEST_P(OnGpu, SumsTheSquaresOfThousandsOfTensors) {
  const std::vector<ConstElements> tensors(4200, holding({3, 4}));
  const Elements total = make(1, DType::f64);
  subject->kernels().sum_of_squares(tensors, reinterpret_cast<double*>(total.data));
  double found = 0;
  subject->transfer(total.bytes(), reinterpret_cast<std::byte*>(&found));
  EXPECT_EQ(found, 4200 * 25);
}

TEST_P(OnGpu, FailuresAreExceptions) {
  EXPECT_THROW(subject->allocate(int64_t{1} << 50), std::bad_alloc);
  EXPECT_THAT([] { cuda::Queue(1000, nullptr); },
              testing::ThrowsMessage<cuda::Error>(testing::HasSubstr("selecting a GPU failed")));
  EXPECT_THAT(read(holding({1})), ElementsAre(1));
}

// Too slow for the emulation.
class OnRealGpu : public OnGpu {};

TEST_P(OnRealGpu, TensorsMayHaveMoreThanTwoToThe31Elements) {
  constexpr int64_t numel = (int64_t{1} << 31) + 11;
  const Kernels& kernels = subject->kernels();
  const Elements tensor = make(numel, DType::bf16);
  const Elements tail = tensor.slice(numel - 20, 20);
  kernels.copy({{{holding({5}), tensor}}});
  EXPECT_THAT(read(tail), Each(0));

  kernels.copy({{{holding(std::vector<float>(20, -1)), tail}}});
  const std::array<ConstElements, 2> terms{tensor, tensor};
  kernels.sum({{{terms, tensor}}});
  const Quantizer quantizer{4, 256, 8};
  const Elements wire = make(quantizer.encoded_bytes(numel), DType::byte);
  kernels.quantize({{{tensor, 0, numel}}}, {wire}, 2, quantizer);
  kernels.dequantize(std::array{Wire<ConstElements>{wire}}, {{{tensor, 0, numel}}}, quantizer);
  EXPECT_THAT(read(tail), Each(-4));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Agreement, testing::Values(Candidate{"Gpu", Gpu::make}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, OnGpu, testing::Values(Candidate{"Gpu", Gpu::make}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, OnRealGpu, testing::Values(Candidate{"Gpu", Gpu::make}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardsim::kernels
