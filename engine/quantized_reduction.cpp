// qgZ. A message has a row for each owner, which holds that owner's shards in 4 bits.
//
// Hop 1 stays inside the node. Each member *relays* for a run of owners: it gets their rows from
// all members, sums them in fp32, and encodes the sums. In hop 2 it sends each owner its row, so an
// owner gets one row from every node. A short last node merely relays for longer runs.
#include <algorithm>
#include <numeric>

#include "engine/quantized_wire.h"
#include "engine/reduction.h"

namespace shardsim::engine {
namespace {

using kernels::Wire;
using kernels::WireItem;

std::vector<int> ranks_between(int begin, int end) {
  std::vector<int> ranks(std::max(end - begin, 0));
  std::iota(ranks.begin(), ranks.end(), begin);
  return ranks;
}

class QuantizedReduction final : public Reduction {
 public:
  QuantizedReduction(const Context& context, Parameters parameters,
                     std::span<const ConstElements> gradients)
      : context_(context),
        topology_(context.communicator.topology()),
        node_(topology_, topology_.node_of(context.rank())),
        names_(names_of(parameters)) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      const int64_t shard_numel = parameters[i]->layout.shard_numel();
      items_.push_back({gradients[i], row_bytes_, shard_numel});
      row_bytes_ += gradient_quantizer.encoded_bytes(shard_numel);
      row_numel_ += shard_numel;
    }
    const std::vector<int> members =
        ranks_between(node_.members.first, node_.members.first + node_.members.size);
    encode(std::ssize(members) * node_.run(), 1 / static_cast<float>(context.ranks()));
    start_hop(node_.members, members, members, node_.run(), "gradients within the node");
  }

  ConstElements finish() override {
    sum_received(node_.run());
    const int first_owner = node_.members.index_of(context_.rank()) * node_.run();
    std::vector<int> relays;
    for (int index = 0; index <= topology_.node_of(topology_.ranks - 1); ++index) {
      relays.push_back(Node(topology_, index).relay_for(context_.rank()));
    }
    encode(node_.run(), 1);
    start_hop(context_.communicator.world(),
              ranks_between(first_owner, std::min(first_owner + node_.run(), topology_.ranks)),
              relays, 1, "gradients across nodes");
    sum_received(1);
    return sums_.elements();
  }

 private:
  Array new_rows(int64_t rows) const {
    return {context_.memory, rows * row_bytes_, DType::byte, MemoryKind::communication};
  }

  void encode(int64_t rows, float scale) {
    sent_ = new_rows(rows);
    context_.kernels.quantize(items_, {sent_.elements(), rows}, scale, gradient_quantizer);
    sums_ = {};
  }

  void start_hop(RankGroup group, std::span<const int> send_to, std::span<const int> receive_from,
                 int64_t rows_each, std::string_view purpose) {
    received_ = new_rows(std::ssize(receive_from) * rows_each);
    ticket_ = context_.communicator.start({.kind = CollectiveKind::all_to_all,
                                           .group = group,
                                           .dtype = DType::byte,
                                           .count = rows_each * row_bytes_,
                                           .input = sent_.data(),
                                           .output = received_.data(),
                                           .send_to = send_to,
                                           .receive_from = receive_from,
                                           .purpose = purpose,
                                           .parameters = names_});
  }

  // Ends a hop, and points the items at its sums.
  void sum_received(int64_t rows_each) {
    context_.communicator.wait(ticket_);
    sent_ = {};
    std::vector<Wire<ConstElements>> terms;
    for (int64_t at = 0; at < received_.numel(); at += rows_each * row_bytes_) {
      terms.push_back({received_.elements().slice(at, rows_each * row_bytes_), rows_each});
    }
    sums_ = {context_.memory, rows_each * row_numel_, DType::f32, MemoryKind::communication};
    std::vector<WireItem<Elements>> outputs;
    int64_t offset = 0;
    for (auto& [tensor, column, shard_numel] : items_) {
      outputs.push_back(
          {sums_.elements().slice(offset, rows_each * shard_numel), column, shard_numel});
      tensor = outputs.back().tensor;
      offset += tensor.numel;
    }
    context_.kernels.dequantize(terms, outputs, gradient_quantizer);
    received_ = {};
  }

  Context context_;
  Topology topology_;
  Node node_;
  std::vector<std::string_view> names_;
  std::vector<WireItem<ConstElements>> items_;  // What the next hop encodes.
  int64_t row_bytes_ = 0;
  int64_t row_numel_ = 0;
  Array sent_;
  Array received_;
  Array sums_;
  Ticket ticket_{};
};

}  // namespace

std::unique_ptr<Reduction> start_quantized_reduction(const Context& context, Parameters parameters,
                                                     std::span<const ConstElements> gradients) {
  return std::make_unique<QuantizedReduction>(context, parameters, gradients);
}

}  // namespace shardsim::engine
