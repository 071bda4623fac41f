#include "harness/targets/mpi/transcript.h"

#include "harness/targets/mpi/protocol.h"

namespace shardsim::harness::validation {
namespace {

enum class Entry { phase, pin, event, use, shard, gathered };

constexpr size_t message_bytes = size_t{1} << 20;

struct Values {
  explicit Values(Decoder& in) { in(dtype, bytes); }

  ConstElements elements() const {
    return {bytes.data(), std::ssize(bytes) / element_bytes(dtype), dtype};
  }

  DType dtype = DType::f32;
  mpi::Bytes bytes;
};

void replay_use(Decoder& in, const Receiver& receiver) {
  const auto name = in.take<std::string>();
  const Values values(in);
  ParameterUse use{name, values.elements()};
  in(use.gathered_from, use.from_secondary_shards, receiver.usage);
  receiver.observer.on_use(use);
}

void replay_shard(Decoder& in, Observer& observer) {
  const auto name = in.take<std::string>();
  const auto shape = in.take<Shape>();
  const Values weight(in);
  const Values gradient(in);
  const auto first_moment = in.take<std::vector<float>>();
  const auto second_moment = in.take<std::vector<float>>();
  ShardView shard{.name = name,
                  .shape = shape,
                  .weight = weight.elements(),
                  .gradient = gradient.elements(),
                  .first_moment = first_moment,
                  .second_moment = second_moment};
  in(shard.dtype, shard.trainable, shard.offset, shard.has_gradient, shard.updates);
  observer.on_shard(shard);
}

}  // namespace

void RemoteObserver::on_phase(int64_t step, Phase phase) {
  out_(Entry::phase, step, phase);
}

void RemoteObserver::on_pin(std::span<const std::string_view> names) {
  out_(Entry::pin, std::vector<std::string>(names.begin(), names.end()));
}

void RemoteObserver::on_event(Event event) {
  out_(Entry::event, event);
}

void RemoteObserver::on_use(const ParameterUse& use) {
  out_(Entry::use, std::span(use.name), use.values.dtype, use.values.bytes(), use.gathered_from,
       use.from_secondary_shards, usage_);
  flush_if_long();
}

void RemoteObserver::on_shard(const ShardView& shard) {
  out_(Entry::shard, std::span(shard.name), shard.shape, shard.weight.dtype, shard.weight.bytes(),
       shard.gradient.dtype, shard.gradient.bytes(), shard.first_moment, shard.second_moment,
       shard.dtype, shard.trainable, shard.offset, shard.has_gradient, shard.updates);
  flush_if_long();
}

void RemoteObserver::on_gathered(int position, std::span<const float> masters) {
  out_(Entry::gathered, position, masters);
  flush_if_long();
}

void RemoteObserver::flush() {
  world_.send(controller, to_controller, encode(Answer::transcript),
              mpi::Payload(std::exchange(out_.bytes, {})));
}

void RemoteObserver::flush_if_long() {
  if (out_.bytes.size() >= message_bytes) flush();
}

void replay(std::span<const std::byte> transcript, const Receiver& receiver) {
  for (Decoder in(transcript); !in.empty();) {
    switch (in.take<Entry>()) {
      case Entry::phase: {
        const auto step = in.take<int64_t>();
        receiver.observer.on_phase(step, in.take<Phase>());
        break;
      }
      case Entry::pin: {
        const auto names = in.take<std::vector<std::string>>();
        receiver.observer.on_pin(std::vector<std::string_view>(names.begin(), names.end()));
        break;
      }
      case Entry::event:
        receiver.observer.on_event(in.take<Event>());
        break;
      case Entry::use:
        replay_use(in, receiver);
        break;
      case Entry::shard:
        replay_shard(in, receiver.observer);
        break;
      case Entry::gathered: {
        const auto position = in.take<int>();
        receiver.take(position, in.take<std::vector<float>>());
        break;
      }
    }
  }
}

}  // namespace shardsim::harness::validation
