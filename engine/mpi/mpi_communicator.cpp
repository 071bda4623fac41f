#include "engine/mpi/mpi_communicator.h"

#include <algorithm>

#include "engine/platform/ordered_sum.h"

namespace shardsim::mpi {
namespace {

using Kind = CollectiveKind;

Payload piece_for(int member, const Collective& collective, const Payload& input) {
  const int64_t size_bytes = collective.piece_bytes();
  if (collective.kind == Kind::reduce_scatter) {
    return input.part(collective.group.index_of(member) * size_bytes, size_bytes);
  }
  if (collective.kind != Kind::all_to_all) return input;
  const auto found = std::ranges::lower_bound(collective.send_to, member);
  if (found == collective.send_to.end() || *found != member) return {};
  return input.part((found - collective.send_to.begin()) * size_bytes, size_bytes);
}

std::vector<int64_t> expected_bytes(const Collective& collective) {
  const bool from_all = collective.kind != Kind::broadcast && collective.kind != Kind::all_to_all;
  std::vector<int64_t> bytes(collective.group.size, from_all ? collective.piece_bytes() : 0);
  if (collective.kind == Kind::broadcast) bytes[collective.root] = collective.piece_bytes();
  if (collective.kind != Kind::all_to_all) return bytes;
  for (const int sender : collective.receive_from) {
    bytes[collective.group.index_of(sender)] = collective.piece_bytes();
  }
  return bytes;
}

}  // namespace

Ticket MpiCommunicator::start(const Collective& collective) {
  require_valid(collective, rank(), topology());
  const std::span<const std::byte> given = collective.input_of(rank());
  const Payload input(Bytes(given.begin(), given.end()));
  const Ticket ticket = rendezvous().post(
      collective, [&](int member) { return piece_for(member, collective, input); });
  flights_.emplace(ticket, Flight{collective.kind, collective.dtype, collective.output_span(),
                                  expected_bytes(collective)});
  return ticket;
}

void MpiCommunicator::wait(Ticket ticket) {
  const std::vector<Payload> pieces = rendezvous().await(ticket);
  const auto [kind, dtype, output, bytes_by_member] = std::move(flights_.extract(ticket).mapped());
  if (!std::ranges::equal(pieces, bytes_by_member, {},
                          [](const Payload& piece) { return std::ssize(piece.bytes); })) {
    rendezvous().fail("got the pieces of an all_to_all from other ranks than it expected");
  }
  if (kind == Kind::all_reduce || kind == Kind::reduce_scatter) {
    OrderedSum sum;
    for (int i = 0; i < std::ssize(pieces); ++i) sum.add(i, pieces[i].bytes, dtype);
    std::ranges::copy(sum.take(dtype), output.begin());
    return;
  }
  auto place = output.begin();
  for (const Payload& piece : pieces) place = std::ranges::copy(piece.bytes, place).out;
}

}  // namespace shardsim::mpi
