#include "kernels/codes.h"
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/cuda/octet.cuh"

namespace shardsim::cuda {
namespace {

using kernels::Quantizer;
using kernels::Wire;

// Up to eight bytes, the first of them lowest, in as few accesses as their address allows.
__device__ uint64_t read_bytes(const std::byte* from, int count) {
  if (count == 8 && is_aligned(from, 8)) return *reinterpret_cast<const uint64_t*>(from);
  if (count % 4 == 0 && is_aligned(from, 4)) {
    const auto* words = reinterpret_cast<const uint32_t*>(from);
    return words[0] | (count == 8 ? uint64_t{words[1]} << 32 : 0);
  }
  uint64_t bytes = 0;
  for (int i = 0; i < count; ++i) bytes |= static_cast<uint64_t>(from[i]) << (8 * i);
  return bytes;
}

__device__ void write_bytes(uint64_t bytes, int count, std::byte* to) {
  if (count == 8 && is_aligned(to, 8)) {
    *reinterpret_cast<uint64_t*>(to) = bytes;
  } else if (count % 4 == 0 && is_aligned(to, 4)) {
    auto* words = reinterpret_cast<uint32_t*>(to);
    words[0] = static_cast<uint32_t>(bytes);
    if (count == 8) words[1] = static_cast<uint32_t>(bytes >> 32);
  } else {
    for (int i = 0; i < count; ++i) to[i] = static_cast<std::byte>(bytes >> (8 * i));
  }
}

// Of element i of an octet, within its bytes.
template <int bits>
constexpr int position_of(int i) {
  return bits == 8 ? 8 * i : 4 * (i ^ 1);
}

template <typename Tensor>
struct Shards {
  kernels::WireItem<Tensor> item;
  int64_t row_units;  // Blocks to encode, or octets to decode.
};

// A warp encodes a block. In one of 256 elements, as the engine's are, each is read only once.
template <int bits>
__global__ void __launch_bounds__(block_threads)
    encode(Batch<Shards<ConstElements>> batch, Wire<Elements> wire, float scale,
           Quantizer quantizer) {
  constexpr int64_t stride = int64_t{warp_threads} * octet_numel;
  const int64_t pitch = wire.cells.numel / wire.rows;
  batch.for_each_unit([&](const Shards<ConstElements>& job, int64_t unit) {
    const int64_t row = unit / warp_threads / job.row_units;
    const int64_t block = unit / warp_threads - row * job.row_units;
    const int64_t begin = block * quantizer.block_numel + unit % warp_threads * octet_numel;
    const int64_t end = std::min((block + 1) * quantizer.block_numel, job.item.shard_numel);
    const ConstElements shard = job.item.shard(row).slice(0, end);
    const auto octet_at = [&](int64_t at) {
      return load_scaled(shard.slice(at, octet_numel), scale);
    };

    // As integers, magnitudes keep their order, and a NaN is above them all.
    const Octet first = octet_at(begin);
    unsigned largest = 0;
    for (int64_t at = begin; at < end; at += stride) {
      const Octet values = at == begin ? first : octet_at(at);
#pragma unroll
      for (int i = 0; i < octet_numel; ++i) {
        largest = std::max(largest, std::bit_cast<unsigned>(values[i]) & 0x7fffffffU);
      }
    }
    const kernels::Grid grid(quantizer,
                             std::bit_cast<float>(__reduce_max_sync(whole_warp, largest)));

    std::byte* codes = wire.cells.data + row * pitch + job.item.column;
    for (int64_t at = begin; at < end; at += stride) {
      const Octet values = at == begin ? first : octet_at(at);
      uint64_t packed = 0;
#pragma unroll
      for (int i = 0; i < octet_numel; ++i) {
        packed |= static_cast<uint64_t>(grid.code(values[i]) & ((1 << bits) - 1))
                  << position_of<bits>(i);
      }
      const int64_t count = std::min(end - at, int64_t{octet_numel});
      write_bytes(packed, static_cast<int>(quantizer.code_bytes(count)), codes + at * bits / 8);
    }
    if (unit % warp_threads != 0) return;
    write_bytes(std::bit_cast<uint32_t>(grid.step), 4,
                codes + quantizer.code_bytes(job.item.shard_numel) + 4 * block);
  });
}

template <int bits>
__global__ void __launch_bounds__(block_threads)
    decode(Batch<Shards<Elements>> batch, const Wire<ConstElements>* terms, int64_t term_count,
           int64_t pitch, Quantizer quantizer) {
  batch.for_each_unit([&](const Shards<Elements>& job, int64_t unit) {
    const int64_t row = unit / job.row_units;
    const int64_t at = (unit - row * job.row_units) * octet_numel;
    const Elements to = job.item.shard(row).slice(at, octet_numel);
    if (to.empty()) return;
    const int64_t first_block = at / quantizer.block_numel;
    const int64_t steps_offset = quantizer.code_bytes(job.item.shard_numel);
    const bool in_one_block = at + to.numel <= (first_block + 1) * quantizer.block_numel;

    Octet total{};
    for (int64_t term = 0; term < term_count; ++term) {
      const std::byte* codes = terms[term].cells.data + row * pitch + job.item.column;
      const auto step_of = [&](int64_t block) {
        return std::bit_cast<float>(
            static_cast<uint32_t>(read_bytes(codes + steps_offset + 4 * block, 4)));
      };
      const uint64_t packed =
          read_bytes(codes + at * bits / 8, static_cast<int>(quantizer.code_bytes(to.numel)));
      float step = step_of(first_block);
#pragma unroll
      for (int i = 0; i < octet_numel; ++i) {
        if (!in_one_block && i < to.numel) step = step_of((at + i) / quantizer.block_numel);
        const int code =
            static_cast<int8_t>(packed >> position_of<bits>(i) << (8 - bits)) >> (8 - bits);
        total[i] += static_cast<float>(code) * step;
      }
    }
    store(total, to);
  });
}

}  // namespace

void CudaKernels::quantize(WireItems<ConstElements> items, Wire<Elements> wire, float scale,
                           const Quantizer& quantizer) const {
  Jobs<Shards<ConstElements>> jobs;
  for (const auto& item : items) {
    const int64_t blocks = divide_up(item.shard_numel, quantizer.block_numel);
    jobs.add({item, blocks}, wire.rows * blocks * warp_threads);
  }
  jobs.run(queue_, quantizer.bits == 8 ? encode<8> : encode<4>, wire, scale, quantizer);
}

void CudaKernels::dequantize(std::span<const Wire<ConstElements>> terms, WireItems<Elements> items,
                             const Quantizer& quantizer) const {
  Jobs<Shards<Elements>> jobs;
  for (const auto& item : items) {
    if (item.tensor.empty()) continue;
    const int64_t octets = divide_up(item.shard_numel, octet_numel);
    jobs.add({item, octets}, divide_up(item.tensor.numel, item.shard_numel) * octets);
  }
  jobs.run(queue_, quantizer.bits == 8 ? decode<8> : decode<4>,
           DeviceArray<Wire<ConstElements>>(queue_, terms).data(), std::ssize(terms),
           terms[0].cells.numel / terms[0].rows, quantizer);
}

}  // namespace shardsim::cuda
