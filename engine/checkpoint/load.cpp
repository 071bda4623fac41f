#include <algorithm>
#include <map>

#include "engine/checkpoint/checksum.h"
#include "engine/checkpoint/shard_file.h"
#include "engine/checkpoint/transfer.h"
#include "support/text.h"

namespace shardsim::engine {
namespace {

namespace fs = std::filesystem;

// Each tensor's name, with its type and shape in words.
using Inventory = std::map<std::string, std::string>;

void require_same(const fs::path& manifest, const Inventory& saved, const Inventory& live) {
  const auto refuse = [&](const std::string& name, const std::string& cause) {
    throw StorageError(manifest, concat("is for another model: '", name, "' is ", cause));
  };
  for (const auto& [name, kind] : live) {
    if (!saved.contains(name)) refuse(name, "in this one, and not in the checkpoint");
    if (saved.at(name) != kind) refuse(name, concat(saved.at(name), " there, and ", kind, " here"));
  }
  for (const auto& [name, kind] : saved) {
    if (!live.contains(name)) refuse(name, "in the checkpoint, and not in this one");
  }
}

void require_same_model(const fs::path& path, const Manifest& manifest, const LiveState& live) {
  const auto parameter = [](const auto& of) {
    return Inventory::value_type(of.name, concat(name_of(of.dtype), " ", format_shape(of.shape)));
  };
  const auto buffer = [](const Manifest::Buffer& of) {
    return Inventory::value_type(of.name,
                                 concat("a buffer of ", of.dtype, " ", format_shape(of.shape)));
  };
  Inventory saved;
  Inventory here;
  for (const Manifest::Parameter& each : manifest.parameters) saved.insert(parameter(each));
  for (const Manifest::Buffer& each : manifest.buffers) saved.insert(buffer(each));
  for (const Parameter* each : live.parameters) here.insert(parameter(*each));
  for (const ModelBuffer& each : live.buffers) here.insert(buffer(each.description));
  require_same(path, saved, here);
}

// The state that a checkpoint gives this rank, built beside the live one.
class Staging {
 public:
  Staging(const Context& context, const LiveState& live) : context_(context), live_(live) {}

  void read(Storage& storage, const fs::path& folder) {
    Manifest manifest = read_manifest(storage, folder);
    require_same_model(folder / manifest_file, manifest, live_);
    if (manifest.moments != context_.config.optimizer.moments()) {
      throw StorageError(
          folder / manifest_file,
          concat("is for another optimizer: it holds ", count_of(manifest.moments, "moment"),
                 " for each element, and this one has ", context_.config.optimizer.moments()));
    }
    const Reads reads = plan(manifest);
    // One at a time: a small job may need more files than it can have open.
    for (const auto& [rank, pieces] : reads) {
      const ShardFile file(storage, folder / shard_file_name(manifest.generation, rank),
                           nth_checksum(manifest.header_checksums, rank),
                           context_.config.limits.chunk_bytes);
      for (const auto& [name, offset, into] : pieces) {
        file.read(name, offset, into, context_.device);
      }
    }
    progress_ = manifest.progress;
    if (!manifest.dynamic_loss_scale || !context_.config.precision.loss_scale.dynamic) {
      progress_.loss_scale = live_.progress.loss_scale;
    }
    metadata_ = std::move(manifest.metadata);
  }

  CheckpointMetadata commit() && {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      auto& [shards, trainable] = parameters_[i];
      if (!shards.master.empty()) {
        context_.kernels.copy({{{shards.master.elements(), shards.weight.elements()}}});
      }
      live_.parameters[i]->shards = std::move(shards);
      live_.parameters[i]->trainable = trainable;
    }
    for (size_t i = 0; i < live_.buffers.size(); ++i) {
      transfer(context_.device, buffers_[i], live_.buffers[i].bytes.data());
    }
    live_.progress = progress_;
    return std::move(metadata_);
  }

 private:
  struct Piece {
    std::string name;
    int64_t offset = 0;
    Elements into;
  };
  using Reads = std::map<int, std::vector<Piece>>;  // By the rank that wrote the file.

  Reads plan(const Manifest& manifest) {
    Reads reads;
    // Some rank verifies each file, so that even one that no rank needs cannot be damaged unseen.
    for (int64_t rank = context_.rank() % manifest.ranks; rank < manifest.ranks;
         rank += context_.ranks()) {
      plan_buffers(reads[static_cast<int>(rank)]);
    }
    std::map<std::string_view, const Manifest::Parameter*> saved;
    for (const Manifest::Parameter& each : manifest.parameters) saved.emplace(each.name, &each);
    for (const Parameter* parameter : live_.parameters) {
      const Manifest::Parameter& entry = *saved.at(parameter->name);
      parameters_.emplace_back(zeroed_shards(*parameter, entry.updates), entry.trainable);
      plan_pieces(*parameter, parameters_.back().first, manifest.ranks, reads);
    }
    return reads;
  }

  // The first file's are this rank's. Those of the others are read only to be verified.
  void plan_buffers(std::vector<Piece>& pieces) {
    const size_t count = live_.buffers.size();
    const size_t first = std::min(buffers_.size(), count);
    buffers_.resize(first + count);
    for (size_t i = 0; i < count; ++i) {
      std::vector<std::byte>& bytes = buffers_[first + i];
      bytes.resize(live_.buffers[i].bytes.size());
      if (!bytes.empty()) {
        pieces.push_back(
            {stored_name(live_.buffers[i]), 0, {bytes.data(), std::ssize(bytes), DType::byte}});
      }
    }
  }

  Shards zeroed_shards(const Parameter& parameter, int64_t updates) const {
    const int64_t numel = parameter.layout.shard_numel();
    const auto state = [&](bool exists) {
      return context_.padded_copy({}, updates > 0 && exists ? numel : 0, DType::f32,
                                  MemoryKind::optimizer);
    };
    const int moments = context_.config.optimizer.moments();
    return {context_.padded_copy({}, numel, parameter.dtype, MemoryKind::shard),
            state(parameter.dtype != DType::f32), state(moments > 0), state(moments > 1), updates};
  }

  void plan_pieces(const Parameter& parameter, const Shards& shards, int saved_ranks,
                   Reads& reads) const {
    const Layout saved{.numel = parameter.layout.numel, .ranks = saved_ranks};
    const Slice own = parameter.layout.primary(context_.rank());
    for (int64_t at = own.offset; at < own.offset + own.numel;) {
      const auto writer = static_cast<int>(at / saved.shard_numel());
      const Slice written = saved.primary(writer);
      const int64_t end = std::min(own.offset + own.numel, written.offset + written.numel);
      for (const auto& [name, array] : stored_arrays(parameter.name, shards)) {
        reads[writer].push_back(
            {name, at - written.offset, array->elements().slice(at - own.offset, end - at)});
      }
      at = end;
    }
  }

  const Context& context_;
  const LiveState& live_;
  std::vector<std::pair<Shards, bool>> parameters_;  // With whether each is trainable.
  std::vector<std::vector<std::byte>> buffers_;
  Progress progress_;
  CheckpointMetadata metadata_;
};

}  // namespace

CheckpointMetadata load_checkpoint(const Context& context, Storage& storage, const fs::path& folder,
                                   const LiveState& live) {
  Staging staging(context, live);
  succeed_together(context, [&] { staging.read(storage, folder); });
  return std::move(staging).commit();
}

}  // namespace shardsim::engine
