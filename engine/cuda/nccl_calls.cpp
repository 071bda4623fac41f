#include "engine/cuda/nccl_calls.h"

#include <array>

namespace shardsim::cuda {
namespace {

bool is_failure(ncclResult_t status) {
  return status != ncclSuccess && status != ncclInProgress;
}

ncclDataType_t type_of(DType dtype) {
  constexpr std::array types{ncclUint8, ncclFloat32, ncclFloat64, ncclBfloat16, ncclFloat16};
  return types.at(static_cast<size_t>(dtype));
}

// qgZ's second hop is sparse, which NCCL's own all-to-all is not.
ncclResult_t send_and_receive(const Collective& c, ncclComm_t communicator, cudaStream_t stream) {
  const auto* piece = static_cast<const std::byte*>(c.input);
  for (const int peer : c.send_to) {
    const ncclResult_t status =
        ncclSend(piece, c.count, type_of(c.dtype), c.group.index_of(peer), communicator, stream);
    if (is_failure(status)) return status;
    piece += c.piece_bytes();
  }
  auto* place = static_cast<std::byte*>(c.output);
  for (const int peer : c.receive_from) {
    const ncclResult_t status =
        ncclRecv(place, c.count, type_of(c.dtype), c.group.index_of(peer), communicator, stream);
    if (is_failure(status)) return status;
    place += c.piece_bytes();
  }
  return ncclSuccess;
}

ncclResult_t call(const Collective& c, ncclComm_t communicator, cudaStream_t stream) {
  const ncclDataType_t type = type_of(c.dtype);
  switch (c.kind) {
    case CollectiveKind::broadcast:
      return ncclBroadcast(c.input != nullptr ? c.input : c.output, c.output, c.count, type, c.root,
                           communicator, stream);
    case CollectiveKind::all_gather:
      return ncclAllGather(c.input, c.output, c.count, type, communicator, stream);
    case CollectiveKind::all_reduce:
      return ncclAllReduce(c.input, c.output, c.count, type, ncclSum, communicator, stream);
    case CollectiveKind::reduce_scatter:
      return ncclReduceScatter(c.input, c.output, c.count, type, ncclSum, communicator, stream);
    case CollectiveKind::all_to_all:
      return send_and_receive(c, communicator, stream);
  }
  return ncclInvalidArgument;
}

}  // namespace

ncclResult_t issue(const Collective& collective, ncclComm_t communicator, cudaStream_t stream) {
  if (const ncclResult_t begun = ncclGroupStart(); is_failure(begun)) return begun;
  const ncclResult_t called = call(collective, communicator, stream);
  const ncclResult_t ended = ncclGroupEnd();
  return is_failure(called) ? called : ended;
}

}  // namespace shardsim::cuda
