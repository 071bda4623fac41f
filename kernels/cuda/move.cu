// To copy, to pack and to unpack are all to move rows, and to fill up each with zeros.
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/cuda/octet.cuh"

namespace shardsim::cuda {
namespace {

using ByteCut = Cut<32>;

// Row r of each side has `width` elements from r * pitch on, or as many as are there.
struct Move {
  ConstElements source;
  int64_t source_pitch;
  Elements destination;
  int64_t destination_pitch;
  int64_t width;
  int64_t row_units;
};

__device__ void move_bytes(ConstElements from, Elements to) {
  if (to.numel == 32 && (from.numel == 0 || (from.numel == 32 && is_aligned(from.data, 16)))) {
    const auto* source = reinterpret_cast<const uint4*>(from.data);
    const uint4 low = from.empty() ? uint4{} : source[0];
    const uint4 high = from.empty() ? uint4{} : source[1];
    reinterpret_cast<uint4*>(to.data)[0] = low;
    reinterpret_cast<uint4*>(to.data)[1] = high;
  } else if (to.numel == 32 && from.numel == 32 && is_aligned(from.data, 2)) {
    const auto* source = reinterpret_cast<const uint16_t*>(from.data);
    const auto word = [&](int i) { return source[i] | static_cast<unsigned>(source[i + 1]) << 16; };
    const uint4 low{word(0), word(2), word(4), word(6)};
    const uint4 high{word(8), word(10), word(12), word(14)};
    reinterpret_cast<uint4*>(to.data)[0] = low;
    reinterpret_cast<uint4*>(to.data)[1] = high;
  } else {
    for (int i = 0; i < to.numel; ++i) to.data[i] = i < from.numel ? from.data[i] : std::byte{0};
  }
}

__global__ void __launch_bounds__(block_threads) move_rows(Batch<Move> batch, float scale) {
  batch.for_each_unit([&](const Move& move, int64_t unit) {
    const int64_t row = unit / move.row_units;
    const ConstElements from = move.source.slice(row * move.source_pitch, move.width);
    const Elements to = move.destination.slice(row * move.destination_pitch, move.width);
    if (to.dtype == DType::byte) {
      const Piece piece = ByteCut::piece(to, unit - row * move.row_units);
      move_bytes(piece.of(from), piece.of(to));
    } else {
      const Piece piece = Cut<>::piece(to, unit - row * move.row_units);
      store(load_scaled(piece.of(from), scale), piece.of(to));
    }
  });
}

template <typename Byte>
BasicElements<Byte> as_bytes(BasicElements<Byte> elements) {
  return {elements.data, std::ssize(elements.bytes()), DType::byte};
}

// Between equal types the bits stay as they are, also those of a NaN.
void add_unscaled(Move move, int64_t rows, Jobs<Move>& jobs) {
  move.row_units = Cut<>::units(move.width);
  if (move.source.dtype == move.destination.dtype || move.source.empty()) {
    const int64_t size = element_bytes(move.destination.dtype);
    move = {as_bytes(move.source),      move.source_pitch * size,
            as_bytes(move.destination), move.destination_pitch * size,
            move.width * size,          ByteCut::units(move.width * size)};
  }
  jobs.add(move, rows * move.row_units);
}

}  // namespace

void CudaKernels::copy(std::span<const kernels::CopyItem> items) const {
  Jobs<Move> jobs;
  for (const auto& [source, destination] : items) {
    add_unscaled({source, 0, destination, 0, destination.numel}, 1, jobs);
  }
  jobs.run(queue_, move_rows, 1.0F);
}

void CudaKernels::pack(WireItems<ConstElements> items, kernels::Wire<Elements> wire,
                       float scale) const {
  Jobs<Move> jobs;
  for (const auto& [tensor, column, width] : items) {
    const int64_t row_units = Cut<>::units(width);
    jobs.add({tensor, width, wire.at(0, column, wire.cells.numel), wire.cells.numel / wire.rows,
              width, row_units},
             wire.rows * row_units);
  }
  jobs.run(queue_, move_rows, scale);
}

void CudaKernels::unpack(kernels::Wire<ConstElements> wire, WireItems<Elements> items) const {
  Jobs<Move> jobs;
  for (const auto& [tensor, column, width] : items) {
    if (tensor.empty()) continue;
    add_unscaled(
        {wire.at(0, column, wire.cells.numel), wire.cells.numel / wire.rows, tensor, width, width},
        divide_up(tensor.numel, width), jobs);
  }
  jobs.run(queue_, move_rows, 1.0F);
}

}  // namespace shardsim::cuda
