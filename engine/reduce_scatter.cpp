#include "engine/reduction.h"

namespace shardsim::engine {
namespace {

class ReduceScatter final : public Reduction {
 public:
  ReduceScatter(const Context& context, Parameters parameters,
                std::span<const ConstElements> gradients, DType dtype)
      : communicator_(context.communicator) {
    std::vector<kernels::WireItem<ConstElements>> items;
    int64_t row_numel = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      items.push_back({gradients[i], row_numel, parameters[i]->layout.shard_numel()});
      row_numel += items.back().shard_numel;
    }
    wire_ = {context.memory, row_numel * context.ranks(), dtype, MemoryKind::communication};
    context.kernels.pack(items, {wire_.elements(), context.ranks()},
                         1 / static_cast<float>(context.ranks()));
    own_row_ = wire_.elements().slice(context.rank() * row_numel, row_numel);
    ticket_ = communicator_.start({.kind = CollectiveKind::reduce_scatter,
                                   .group = communicator_.world(),
                                   .dtype = dtype,
                                   .count = row_numel,
                                   .input = wire_.data(),
                                   .output = own_row_.data,
                                   .purpose = "gradients",
                                   .parameters = names_of(parameters)});
  }

  ConstElements finish() override {
    communicator_.wait(ticket_);
    return own_row_;
  }

 private:
  Communicator& communicator_;
  Array wire_;
  Elements own_row_;
  Ticket ticket_{};
};

}  // namespace

std::unique_ptr<Reduction> start_reduce_scatter(const Context& context, Parameters parameters,
                                                std::span<const ConstElements> gradients,
                                                DType wire_dtype) {
  return std::make_unique<ReduceScatter>(context, parameters, gradients, wire_dtype);
}

}  // namespace shardsim::engine
