#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/testing.h"
#include "support/random.h"
#include "support/testing.h"

namespace shardsim::kernels {

std::shared_ptr<std::byte> Subject::allocate(int64_t size_bytes) const {
  constexpr std::align_val_t alignment{32};
  return {static_cast<std::byte*>(operator new(size_bytes, alignment)),
          [](std::byte* block) { operator delete(block, alignment); }};
}

void Subject::transfer(std::span<const std::byte> from, std::byte* to) const {
  std::ranges::copy(from, to);
}

namespace {

// Where the buffers of a case begin. A guard after each shows a write past its end; without one, a
// sanitizer shows a read too.
enum class Placement { aligned, shifted_and_guarded, each_otherwise };

// Hands out buffers of noise in a subject's memory.
class Arena {
 public:
  using Edit = std::function<void(Elements)>;

  Arena(const Subject& subject, Placement placement) : subject_(subject), placement_(placement) {}

  Elements take(int64_t count, DType dtype, const Edit& edit = {}) {
    int64_t before = placement_ == Placement::shifted_and_guarded ? 3 : 0;
    if (placement_ == Placement::each_otherwise) before = (std::ssize(blocks_) * 5 + 1) % 8;
    const int64_t numel = before + count + (placement_ == Placement::shifted_and_guarded ? 9 : 0);
    std::vector<std::byte> bytes(numel * element_bytes(dtype));
    const Elements all(bytes.data(), numel, dtype);
    fill(all);
    if (edit) edit(all.slice(before, count));
    const auto memory = subject_.allocate(std::max<int64_t>(std::ssize(bytes), 1));
    subject_.transfer(bytes, memory.get());
    return blocks_.emplace_back(memory, Elements(memory.get(), numel, dtype))
        .second.slice(before, count);
  }

  std::span<float> take(int64_t count, const Edit& edit = {}) {
    return {reinterpret_cast<float*>(take(count, DType::f32, edit).data),
            static_cast<size_t>(count)};
  }

  std::vector<std::byte> read(ConstElements elements) const {
    std::vector<std::byte> bytes(elements.bytes().size());
    subject_.transfer(elements.bytes(), bytes.data());
    return bytes;
  }

  // Of every block, guards included.
  std::vector<std::vector<std::byte>> contents(bool with_one_nan) const {
    std::vector<std::vector<std::byte>> all;
    for (const auto& [memory, elements] : blocks_) {
      const Elements copy(all.emplace_back(read(elements)).data(), elements.numel, elements.dtype);
      for (int64_t i = 0; with_one_nan && copy.dtype != DType::byte && i < copy.numel; ++i) {
        if (std::isnan(copy.get(i))) copy.set(i, NAN);
      }
    }
    return all;
  }

 private:
  // Within fp16's range, so that arithmetic makes no NaN.
  void fill(Elements elements) {
    static const std::vector<float> noise = [] {
      Random random(7);
      std::vector<float> values(10'007);
      for (float& value : values) {
        value = std::clamp(static_cast<float>(random.normal() * std::exp(4 * random.normal())),
                           -6e4F, 6e4F);
      }
      return values;
    }();
    for (std::byte& byte : elements.bytes()) byte = static_cast<std::byte>(++used_ * 89 >> 2);
    for (int64_t i = 0; element_bytes(elements.dtype) % 8 > 1 && i < elements.numel; ++i) {
      elements.set(i, noise[++used_ % noise.size()]);
    }
  }

  const Subject& subject_;
  Placement placement_;
  std::vector<std::pair<std::shared_ptr<std::byte>, Elements>> blocks_;
  size_t used_ = 0;
};

// `one` and `other` run through all pairs of types.
struct Case {
  const Kernels& kernels;
  Arena& arena;
  int64_t size;
  DType one;
  DType other;
};

// The last size is more than a GPU's block takes at a time.
void for_each_case(const std::function<void(int64_t, DType, DType, Placement)>& visit) {
  int turn = 0;
  for (const int64_t size : {0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 65, 1000, 17'001}) {
    for (const DType one : training_dtypes) {
      // Each pair of types meets each placement, at other sizes.
      for (const DType other : training_dtypes) {
        visit(size, one, other, static_cast<Placement>(turn++ % 3));
      }
      ++turn;
    }
    ++turn;
  }
}

void expect_scalar_bits(const Subject& subject, const std::function<void(const Case&)>& call) {
  const Subject definition;
  for_each_case([&](int64_t size, DType one, DType other, Placement placement) {
    Arena expected(definition, placement);
    Arena actual(subject, placement);
    call({scalar(), expected, size, one, other});
    call({subject.kernels(), actual, size, one, other});
    EXPECT_TRUE(actual.contents(subject.is_gpu()) == expected.contents(subject.is_gpu()))
        << size << " elements, " << name_of(one) << " and " << name_of(other) << ", placement "
        << static_cast<int>(placement);
  });
}

void expect_scalar_bits_once(const Subject& subject,
                             const std::function<void(const Kernels&, Arena&)>& call) {
  const Subject definition;
  Arena expected(definition, Placement::aligned);
  Arena actual(subject, Placement::aligned);
  call(scalar(), expected);
  call(subject.kernels(), actual);
  EXPECT_TRUE(actual.contents(subject.is_gpu()) == expected.contents(subject.is_gpu()));
}

TEST_P(Agreement, Copy) {
  expect_scalar_bits(*subject, [](const Case& c) {
    c.kernels.copy({{{c.arena.take(c.size, c.one), c.arena.take(c.size + 19, c.other)},
                     {{}, c.arena.take(c.size, c.one)},
                     {c.arena.take(c.size, DType::byte), c.arena.take(c.size + 70, DType::byte)}}});
  });
}

TEST_P(Agreement, TakesThousandsOfTensorsAtOnce) {
  expect_scalar_bits_once(*subject, [](const Kernels& kernels, Arena& arena) {
    const Elements from = arena.take(30'000, DType::f32);
    const Elements to = arena.take(30'000, DType::bf16);
    std::vector<CopyItem> items(3000);
    for (int64_t i = 0; i < 3000; ++i) {
      items[i] = {from.slice(9 * i, i % 7), to.slice(10 * i, i % 7 + i % 4)};
    }
    kernels.copy(items);
    kernels.copy({});
  });
}

// Every 16-bit value, the ties between neighbours, and what lies just beside those.
TEST_P(Agreement, ConvertsEveryEdge) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    std::vector<uint16_t> patterns(1 << 16);
    std::iota(patterns.begin(), patterns.end(), 0);
    const ConstElements all(patterns.data(), std::ssize(patterns), dtype);
    std::vector<float> values = widened(all);
    for (size_t i = 1; i < patterns.size(); ++i) {
      const float tie = values[i - 1] / 2 + values[i] / 2;
      values.insert(values.end(), {tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    values.insert(values.end(), {65519.996F, 65520, 1e9, 3.4e38, -3.4e38, 1e-45});
    expect_scalar_bits_once(*subject, [&](const Kernels& kernels, Arena& arena) {
      const auto holding = [&](ConstElements given) {
        return arena.take(given.numel, given.dtype, [&](Elements own) {
          std::memcpy(own.data, given.data, own.bytes().size());
        });
      };
      kernels.copy({{{holding(all), arena.take(all.numel)},
                     {holding(values), arena.take(std::ssize(values), dtype)}}});
    });
  }
}

TEST_P(Agreement, PackAndUnpack) {
  for (const int64_t rows : {1, 3, 64}) {
    expect_scalar_bits(*subject, [&](const Case& c) {
      const int64_t width = (c.size + rows - 1) / rows;
      const auto round = [&](DType dtype) {
        const Elements wire = c.arena.take(rows * (2 * width + 1), dtype);
        if (dtype != DType::byte) {
          c.kernels.pack({{{c.arena.take(c.size, c.one), 0, width},
                           {{}, width, width},
                           {c.arena.take(1), 2 * width, 1}}},
                         {wire, rows}, -0.3F);
        }
        c.kernels.unpack({wire, rows}, {{{c.arena.take(c.size, dtype), 0, width},
                                         {c.arena.take(1, dtype), 2 * width, 1}}});
      };
      round(c.other);
      round(DType::byte);
    });
  }
}

TEST_P(Agreement, Sum) {
  expect_scalar_bits(*subject, [](const Case& c) {
    const Elements in_place = c.arena.take(c.size, c.one);
    const std::vector<ConstElements> terms{c.arena.take(c.size, c.other), in_place,
                                           c.arena.take(c.size)};
    c.kernels.sum({{{std::span(terms).first(1), c.arena.take(c.size, c.one)}, {terms, in_place}}});
  });
}

TEST_P(Agreement, SumOfSquares) {
  const auto total_on = [](const Subject& on, int64_t size, DType one, DType other,
                           Placement placement) {
    Arena arena(on, placement);
    const std::vector<ConstElements> tensors{arena.take(size, one), arena.take(size % 5),
                                             arena.take(size, other)};
    const Elements total = arena.take(1, DType::f64);
    on.kernels().sum_of_squares(tensors, reinterpret_cast<double*>(total.data));
    return *reinterpret_cast<const double*>(arena.read(total).data());
  };
  for_each_case([&](int64_t size, DType one, DType other, Placement placement) {
    const double expected = total_on({}, size, one, other, placement);
    // The squares are exact, and either order rounds each addition once.
    const double bound =
        subject->is_gpu() ? static_cast<double>(2 * size + 4) * 0x1p-52 * expected : 0;
    EXPECT_NEAR(total_on(*subject, size, one, other, placement), expected, bound) << size;
  });
}

void quantize_and_dequantize(const Case& c, const Quantizer& quantizer, int64_t rows) {
  const int64_t size = std::min(c.size, 50 * quantizer.block_numel + 1);
  const int64_t width = (size + rows - 1) / rows;
  const int64_t bytes = quantizer.encoded_bytes(width);
  std::vector<Wire<ConstElements>> terms;
  for (const float special : {0.0F, size % 2 == 0 ? NAN : -INFINITY}) {
    const Elements wire = c.arena.take(rows * 2 * bytes, DType::byte);
    const Elements tensor = c.arena.take(size, c.one, [&](Elements values) {
      if (size > 30) values.set(5, special);
    });
    c.kernels.quantize({{{tensor, 0, width}, {{}, bytes, width}}}, {wire, rows}, 0.3F, quantizer);
    terms.push_back({wire, rows});
  }
  c.kernels.dequantize(
      terms, {{{c.arena.take(size, c.other), 0, width}, {c.arena.take(size), bytes, width}}},
      quantizer);
}

TEST_P(Agreement, EightBitCodes) {
  expect_scalar_bits(*subject, [](const Case& c) { quantize_and_dequantize(c, {8, 256, 128}, 1); });
  expect_scalar_bits(*subject, [](const Case& c) { quantize_and_dequantize(c, {8, 256, 128}, 3); });
  expect_scalar_bits(
      *subject, [](const Case& c) { quantize_and_dequantize(c, {8, 18, 128}, 1 + c.size % 3); });
}

TEST_P(Agreement, FourBitCodes) {
  expect_scalar_bits(*subject, [](const Case& c) { quantize_and_dequantize(c, {4, 600, 8}, 1); });
  expect_scalar_bits(*subject, [](const Case& c) { quantize_and_dequantize(c, {4, 256, 7}, 3); });
  expect_scalar_bits(*subject,
                     [](const Case& c) { quantize_and_dequantize(c, {4, 34, 7}, 1 + c.size % 3); });
}

// Every half from -peak to peak, at a scale of 1.
TEST_P(Agreement, RoundsTiesBetweenCodes) {
  for (const Quantizer quantizer : {Quantizer{8, 512, 128}, Quantizer{4, 32, 8}}) {
    expect_scalar_bits_once(*subject, [&](const Kernels& kernels, Arena& arena) {
      const int64_t size = quantizer.block_numel;
      const auto halves = arena.take(size, [&](Elements values) {
        for (int i = 0; i < size; ++i) values.set(i, static_cast<float>(i) / 2 - quantizer.peak);
      });
      const Elements wire = arena.take(quantizer.encoded_bytes(size), DType::byte);
      kernels.quantize({{{halves, 0, size}}}, {wire}, 1, quantizer);
    });
  }
}

// A GPU that flushed these to zero would differ.
TEST_P(Agreement, KeepsSubnormals) {
  expect_scalar_bits_once(*subject, [](const Kernels& kernels, Arena& arena) {
    const auto tiny = [&](float scale) {
      return arena.take(64, [&](Elements values) {
        for (int i = 0; i < values.numel; ++i) values.set(i, std::abs(values.get(i)) * scale);
      });
    };
    const Quantizer quantizer{8, 8, 128};
    const Elements wire = arena.take(quantizer.encoded_bytes(64), DType::byte);
    kernels.quantize({{{tiny(1e-39F), 0, 64}}}, {wire}, 1, quantizer);
    kernels.dequantize(std::array{Wire<ConstElements>{wire}}, {{{arena.take(64), 0, 64}}},
                       quantizer);
    kernels.adam(
        {{{tiny(1e-40F), tiny(1e-21F), tiny(1e-40F).data(), tiny(1e-42F).data(), 1e-30F, 0.2F}}},
        {1, 0, 0.99F, 0.9F, 0.1F, 0.999F, 0.001F, 1e-8F});
  });
}

TEST_P(Agreement, Adam) {
  expect_scalar_bits(*subject, [](const Case& c) {
    const auto squared = [](Elements values) {
      for (int64_t i = 0; i < values.numel; ++i) values.set(i, values.get(i) * values.get(i));
    };
    c.kernels.adam(
        {{{c.arena.take(c.size), c.arena.take(c.size + 2, c.one), c.arena.take(c.size).data(),
           c.arena.take(c.size, squared).data(), 0.03F, 0.2F, c.arena.take(c.size + 2, c.other)},
          {c.arena.take(9), c.arena.take(9), c.arena.take(9).data(),
           c.arena.take(9, squared).data(), 0.5F, 0.7F}}},
        {0.7F, 0.1F, 0.99F, 0.9F, 0.1F, 0.999F, 0.001F, 1e-3F});
  });
}

TEST_P(Agreement, Sgd) {
  for (const bool nesterov : {false, true}) {
    expect_scalar_bits(*subject, [&](const Case& c) {
      c.kernels.sgd({{{c.arena.take(c.size), c.arena.take(c.size, c.one),
                       c.arena.take(c.size).data(), 0.8F, c.arena.take(c.size, c.other)},
                      {c.arena.take(c.size), c.arena.take(c.size)}}},
                    {0.7F, 0.1F, 0.3F, 0.9F, nesterov});
    });
  }
}

TEST_P(Agreement, Reconcile) {
  expect_scalar_bits(*subject, [](const Case& c) {
    std::vector<float> before;
    const std::span<float> master =
        c.arena.take(c.size, [&](Elements values) { before = widened(values); });
    const Elements edited = c.arena.take(c.size, c.one, [&](Elements values) {
      for (int64_t i = 0; i < c.size; i += 3) values.set(i, before[i]);
    });
    c.kernels.reconcile(edited, master);
  });
}

}  // namespace
}  // namespace shardsim::kernels
