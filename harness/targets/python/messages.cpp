#include "harness/targets/python/messages.h"

#include "harness/targets/python/names.h"

namespace shardsim::harness::python {
namespace {

void show_phase(Observer& observer, const std::string& name) {
  constexpr auto names =
      std::to_array<std::string_view>({"forward", "backward", "optimizer", "save", "load"});
  observer.on_phase(0, static_cast<Phase>(std::ranges::find(names, name) - names.begin()));
}

void show_shard(Observer& observer, const Message& message) {
  const Json& fields = message.fields;
  const Shape shape = fields.at("shape");
  ShardView shard{.name = message.text("name"),
                  .shape = shape,
                  .dtype = named(message.text("dtype"), DType::f16),
                  .trainable = fields.at("trainable"),
                  .offset = fields.at("offset"),
                  .updates = fields.at("updates")};
  const Json& parts = fields.at("parts");
  const size_t numel = message.floats().size() / parts.size();
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::span<const float> part = message.floats().subspan(i * numel, numel);
    if (parts[i] == "weight") shard.weight = part;
    if (parts[i] == "first_moment") shard.first_moment = part;
    if (parts[i] == "second_moment") shard.second_moment = part;
    if (parts[i] == "gradient") {
      shard.gradient = part;
      shard.has_gradient = true;
    }
  }
  observer.on_shard(shard);
}

}  // namespace

ParameterUse use_in(const Message& message, int rank) {
  const DType dtype = named(message.text("dtype"), DType::f16);
  const int group_size = message.fields.at("group_size");
  return {
      .name = message.text("name"),
      .values = {message.payload.data(), std::ssize(message.payload) / element_bytes(dtype), dtype},
      .gathered_from = {rank / group_size * group_size, group_size},
      .from_secondary_shards = message.fields.at("secondary")};
}

bool show_to(const Recording& recording, Observer& observer, int rank, const Message& message,
             const Channel& channel) {
  const Json& fields = message.fields;
  const std::string& action = message.action();
  if (action == "phase") {
    show_phase(observer, message.text("name"));
  } else if (action == "use") {
    observer.on_use(use_in(message, rank));
    if (fields.at("wants_it_back")) channel.send(Json::object(), message.payload);
  } else if (action == "quantized") {
    if (recording.listener == nullptr) return true;
    recording.listener->on_quantized(rank, {fields.at("names"), fields.at("shard_numels"),
                                            fields.at("block_numel"), fields.at("secondary")});
  } else if (action == "shard") {
    show_shard(observer, message);
  } else {
    return false;
  }
  return true;
}

void take_request(Recording& recording, int rank, const Message& message) {
  Request request{.place = message.text("place")};
  for (const Json& name : message.fields.at("names")) {
    request.parameters.push_back(recording.positions.at(name.get_ref<const std::string&>()));
  }
  recording.observation.ranks[rank].requests.push_back(std::move(request));
}

void accumulate(std::optional<std::vector<float>>& gradient, std::span<const float> more) {
  if (!gradient || gradient->size() != more.size()) {
    gradient.emplace(more.begin(), more.end());
  } else {
    std::ranges::transform(*gradient, more, gradient->begin(), std::plus());
  }
}

void read_results(const Json& done, RankObservation& own) {
  for (const Json& loss : done.value("losses", Json::array()))
    own.losses.push_back(number_in(loss));
  if (done.contains("skipped")) {
    own.summary = {.gradient_norm = number_in(done.at("gradient_norm")),
                   .skipped = done.at("skipped"),
                   .learning_rate = number_in(done.at("learning_rate")),
                   .loss_scale = number_in(done.at("loss_scale"))};
  }
  const Json& progress = done.at("progress");
  if (progress.empty()) return;
  own.progress = {progress.at("steps"),
                  progress.at("applied_steps"),
                  {number_in(progress.at("loss_scale")), progress.value("tolerance", int64_t{1}),
                   progress.value("clean_steps", int64_t{0})}};
}

}  // namespace shardsim::harness::python
