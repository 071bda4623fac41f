// A save writes files under new names, and then replaces the manifest. Until that moment the folder
// holds the earlier checkpoint, whole, or none.
#include <algorithm>

#include "engine/checkpoint/shard_file.h"
#include "engine/checkpoint/transfer.h"
#include "engine/resharding.h"

namespace shardsim::engine {
namespace {

namespace fs = std::filesystem;

int64_t agree_on_generation(const Context& context, Storage& storage, const fs::path& folder) {
  int64_t generation = 0;
  succeed_together(context, [&] {
    if (context.rank() != 0) return;
    for (const std::string& name : storage.list(folder)) {
      generation = std::max(generation, generation_of(name).value_or(-1) + 1);
    }
  });
  broadcast(context, {{{"", std::as_writable_bytes(std::span(&generation, 1))}}}, 0,
            "the checkpoint's generation");
  return generation;
}

// Without padding, so every byte of a parameter that is stored is read again by some rank.
std::vector<FlatTensor> own_tensors(const LiveState& live, int rank) {
  std::vector<FlatTensor> tensors;
  for (const Parameter* parameter : live.parameters) {
    const int64_t numel = parameter->layout.primary(rank).numel;
    for (const auto& [name, array] : stored_arrays(parameter->name, parameter->shards)) {
      if (numel > 0) tensors.push_back({name, array->elements().slice(0, numel)});
    }
  }
  for (const ModelBuffer& buffer : live.buffers) {
    tensors.push_back(
        {stored_name(buffer), {buffer.bytes.data(), std::ssize(buffer.bytes), DType::byte}});
  }
  return tensors;
}

// Only rank 0 gets them.
std::string collect_checksums(const Context& context, const std::string& own) {
  std::string all(own.size() * context.ranks(), ' ');
  gather_bytes(context, std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(all)),
               "the checkpoint's checksums");
  return context.rank() == 0 ? all : "";
}

Manifest describe(const Context& context, const LiveState& live) {
  Manifest manifest{.ranks = context.ranks(),
                    .moments = context.config.optimizer.moments(),
                    .dynamic_loss_scale = context.config.precision.loss_scale.dynamic,
                    .progress = live.progress};
  for (const Parameter* each : live.parameters) {
    manifest.parameters.push_back(
        {each->name, each->shape, each->dtype, each->trainable, each->shards.updates});
  }
  for (const ModelBuffer& buffer : live.buffers) manifest.buffers.push_back(buffer.description);
  return manifest;
}

// No manifest names these files, so one that stays does no harm, and the next save tries again.
bool try_to_remove(Storage& storage, const fs::path& file) {
  try {
    storage.remove(file);
    return true;
  } catch (const StorageError&) {
    return false;
  }
}

}  // namespace

void save_checkpoint(const Context& context, Storage& storage, const fs::path& folder,
                     const LiveState& live, const CheckpointMetadata& metadata) {
  const int64_t generation = agree_on_generation(context, storage, folder);
  const fs::path own_file = folder / shard_file_name(generation, context.rank());
  std::string checksum;
  try {
    succeed_together(context, [&] {
      checksum = write_shard_file(storage, own_file, own_tensors(live, context.rank()),
                                  context.config.limits.chunk_bytes, context.device);
    });
  } catch (const CheckpointError&) {
    try_to_remove(storage, own_file);
    throw;
  }

  std::string checksums = collect_checksums(context, checksum);
  succeed_together(context, [&] {
    if (context.rank() != 0) return;
    Manifest manifest = describe(context, live);
    manifest.generation = generation;
    manifest.metadata = metadata;
    manifest.header_checksums = std::move(checksums);
    const std::vector<std::string> names = storage.list(folder);
    write_manifest(storage, folder, manifest);
    for (const std::string& name : names) {
      if (generation_of(name).value_or(generation) != generation) {
        try_to_remove(storage, folder / name);
      }
    }
  });
}

}  // namespace shardsim::engine
