#include "engine/checkpoint/transfer.h"

#include <algorithm>

#include "engine/resharding.h"
#include "support/text.h"

namespace shardsim::engine {

void succeed_together(const Context& context, const std::function<void()>& work) {
  std::string message;
  try {
    work();
  } catch (const std::exception& error) {
    message = concat("on rank ", context.rank(), ": ", error.what());
  }
  const int64_t own = std::ssize(message);
  std::vector<int64_t> lengths(context.ranks());
  gather_bytes(context, std::as_bytes(std::span(&own, 1)),
               std::as_writable_bytes(std::span(lengths)), "the checkpoint's status");
  const auto failed = std::ranges::find_if(lengths, [](int64_t length) { return length > 0; });
  if (failed == lengths.end()) return;
  message.resize(*failed);
  broadcast(context, {{{"", std::as_writable_bytes(std::span(message))}}},
            static_cast<int>(failed - lengths.begin()), "the checkpoint's error");
  throw CheckpointError(message);
}

std::vector<std::pair<std::string, const Array*>> stored_arrays(const std::string& name,
                                                                const Shards& shards) {
  std::vector<std::pair<std::string, const Array*>> arrays{
      {"weight/" + name, &shards.exact_weight()},
      {"first_moment/" + name, &shards.first_moment},
      {"second_moment/" + name, &shards.second_moment}};
  std::erase_if(arrays, [](const auto& named) { return named.second->empty(); });
  return arrays;
}

std::string stored_name(const ModelBuffer& buffer) {
  return "buffer/" + buffer.description.name;
}

}  // namespace shardsim::engine
