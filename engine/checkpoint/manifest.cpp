#include "engine/checkpoint/manifest.h"

#include <charconv>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/checksum.h"
#include "engine/config.h"
#include "support/formats/document.h"
#include "support/formats/dtype_name.h"
#include "support/text.h"

namespace shardsim::engine {
namespace {

namespace fs = std::filesystem;
using formats::Value;
using Json = nlohmann::ordered_json;

constexpr int64_t max_manifest_bytes = int64_t{128} << 20;
constexpr std::string_view shard_prefix = "shard-";

// The file ends in the checksum of all that comes before these last bytes.
std::string ending_for(std::string_view body) {
  return concat(R"("checksum": ")", checksum_of(body), "\"\n}\n");
}

std::string encode(const Manifest& manifest) {
  const LossScale& scale = manifest.progress.loss_scale;
  Json json = {{"format", Manifest::format},
               {"generation", manifest.generation},
               {"ranks", manifest.ranks},
               {"steps", manifest.progress.steps},
               {"applied_steps", manifest.progress.applied_steps},
               {"loss_scale",
                {{"dynamic", manifest.dynamic_loss_scale},
                 {"value", scale.value},
                 {"tolerance", scale.tolerance},
                 {"clean_steps", scale.clean_steps}}},
               {"moments", manifest.moments},
               {"parameters", Json::array()},
               {"buffers", Json::array()},
               {"metadata", manifest.metadata},
               {"header_checksums", manifest.header_checksums},
               {"checksum", ""}};
  for (const auto& [name, shape, dtype, trainable, updates] : manifest.parameters) {
    json["parameters"].push_back({{"name", name},
                                  {"shape", shape},
                                  {"dtype", name_of(dtype)},
                                  {"trainable", trainable},
                                  {"updates", updates}});
  }
  for (const auto& [name, shape, dtype] : manifest.buffers) {
    json["buffers"].push_back({{"name", name}, {"shape", shape}, {"dtype", dtype}});
  }
  std::string text = json.dump(1);
  text.resize(text.rfind("\"checksum\""));
  return text + ending_for(text);
}

Shape parse_shape(const Value& tensor) {
  Shape shape;
  for (const Value& extent : tensor.at("shape").items()) shape.push_back(extent.integer(0));
  return shape;
}

Manifest decode(const Value& json) {
  constexpr int64_t max_int = std::numeric_limits<int>::max();
  // With room to count on.
  const auto count = [](const Value& value) { return value.integer(0, Value::max_integer / 2); };
  const Value& scale = json.at("loss_scale");
  Manifest manifest{
      .generation = count(json.at("generation")),
      .ranks = static_cast<int>(json.at("ranks").integer(1, max_int)),
      .moments = static_cast<int>(json.at("moments").integer(0, 2)),
      .dynamic_loss_scale = scale.at("dynamic").boolean(),
      .progress = {.steps = count(json.at("steps")),
                   .applied_steps = count(json.at("applied_steps")),
                   .loss_scale = {.value = scale.at("value").number(1 / LossScaleConfig::maximum,
                                                                    LossScaleConfig::maximum),
                                  .tolerance = scale.at("tolerance").integer(1),
                                  .clean_steps = count(scale.at("clean_steps"))}},
      .header_checksums = json.at("header_checksums").text()};
  if (manifest.header_checksums.size() != manifest.ranks * checksum_digits) {
    json.at("header_checksums").fail("'header_checksums' must have one for each rank");
  }
  for (const Value& item : json.at("parameters").items()) {
    manifest.parameters.push_back({item.at("name").text(), parse_shape(item),
                                   formats::parse_dtype(item.at("dtype")),
                                   item.at("trainable").boolean(), count(item.at("updates"))});
  }
  for (const Value& item : json.at("buffers").items()) {
    manifest.buffers.push_back(
        {item.at("name").text(), parse_shape(item), item.at("dtype").text()});
  }
  for (const Value& entry : json.at("metadata").entries()) {
    manifest.metadata[entry.key()] = entry.text();
  }
  return manifest;
}

}  // namespace

std::string shard_file_name(int64_t generation, int rank) {
  return concat(shard_prefix, generation, "-", std::setfill('0'), std::setw(5), rank,
                ".safetensors");
}

std::optional<int64_t> generation_of(const std::string& file_name) {
  if (!file_name.starts_with(shard_prefix)) return std::nullopt;
  const char* end = file_name.data() + file_name.size();
  int generation = 0;
  int rank = 0;
  const char* dash = std::from_chars(&file_name[shard_prefix.size()], end, generation).ptr;
  if (dash != end) std::from_chars(dash + 1, end, rank);
  if (file_name != shard_file_name(generation, rank)) return std::nullopt;
  return generation;
}

void write_manifest(Storage& storage, const fs::path& folder, const Manifest& manifest) {
  const std::string text = encode(manifest);
  const fs::path partial = folder / concat(manifest_file, ".partial");
  std::unique_ptr<WritableFile> file = storage.create(partial);
  file->append(std::as_bytes(std::span(text)));
  file->sync();
  file.reset();
  storage.rename(partial, folder / manifest_file);
  storage.sync_folder(folder);
}

Manifest read_manifest(Storage& storage, const fs::path& folder) {
  const fs::path path = folder / manifest_file;
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  if (file->size_bytes() > max_manifest_bytes) {
    throw StorageError(path, "is too large for a manifest");
  }
  std::string text(file->size_bytes(), '\0');
  file->read(0, std::as_writable_bytes(std::span(text)));

  const Value json = formats::parse_json(text, {path, 1});
  // First, because a newer format may have another kind of checksum.
  if (const int64_t format = json.at("format").integer(1); format > Manifest::format) {
    throw StorageError(path, concat("has format ", format, ", and this version reads up to ",
                                    Manifest::format, "; load it with a newer shardsim"));
  }
  const std::string_view body(text.data(),
                              text.size() - std::min(text.size(), ending_for("").size()));
  if (!text.ends_with(ending_for(body))) {
    throw StorageError(path, "does not match its checksum, so it was altered");
  }
  return decode(json);
}

}  // namespace shardsim::engine

namespace shardsim {

CheckpointMetadata read_checkpoint_metadata(Storage& storage, const std::filesystem::path& folder) {
  try {
    return engine::read_manifest(storage, folder).metadata;
  } catch (const std::runtime_error& error) {
    throw CheckpointError(error.what());
  }
}

}  // namespace shardsim
