#include <atomic>
#include <map>

#include "harness/engine_tests/testing.h"
#include "sim/disk.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

// Every value that it reaches is exact in binary, so it is the same on any machine.
struct Net : torch::nn::Module {
  explicit Net(int64_t size = 5)
      : wide(register_parameter("wide", torch::arange(size, at::kFloat))) {}

  at::Tensor wide;
  at::Tensor narrow = register_parameter("narrow", torch::ones({2, 2}, at::kBFloat16));
  at::Tensor scalar = register_parameter("scalar", torch::ones({}, at::kHalf));
  at::Tensor empty = register_parameter("empty", torch::ones({0, 3}));
  at::Tensor frozen = register_parameter("frozen", torch::arange(3, at::kBFloat16));
  at::Tensor calls = register_buffer("calls", torch::zeros({}, at::kLong));
};

constexpr float rate = 0x1p-12;

EngineConfig config() {
  return {.optimizer = {.learning_rate = rate, .beta1 = 0.5, .beta2 = 0.75, .epsilon = 0},
          .max_gradient_norm = 0,
          .precision = {.loss_scale = {.initial = 4, .dynamic = true}}};
}

// One rank's part of a job.
struct Rank {
  explicit Rank(const Platform& platform, int64_t size = 5, const EngineConfig& settings = config())
      : index(platform.communicator.rank()),
        net(std::make_shared<Net>(size)),
        engine(net, settings, platform) {}

  void train() {
    net->frozen.set_requires_grad(false);
    engine.forward_backward(
        [&] { return 2 * (net->wide.sum() + net->narrow.sum() + net->scalar + net->empty.sum()); });
    engine.step();
    net->calls += index + 1;
  }

  std::vector<float> state() const {
    std::vector<float> values{static_cast<float>(engine.progress().steps),
                              net->calls.item<float>()};
    engine.visit_shards([&](const ShardView& shard) {
      for (const ConstElements part :
           {shard.weight, ConstElements(shard.first_moment), ConstElements(shard.second_moment)}) {
        std::ranges::copy(widened(part), std::back_inserter(values));
      }
    });
    return values;
  }

  int index;
  std::shared_ptr<Net> net;
  Engine engine;
};

void train_and_save(Storage& storage, const fs::path& folder, int ranks = 4, int64_t size = 5) {
  expect_no_incident(
      [&](const Platform& platform) {
        Rank rank(platform, size);
        rank.train();
        rank.engine.save(folder, {{"cursor", "größe 4"}});
      },
      ranks, &storage);
}

void expect_first_step(Rank& rank, int saved_ranks, int64_t size = 5) {
  EXPECT_EQ(rank.engine.progress(), (Progress{1, 1, {4, 2, 1}}));
  EXPECT_EQ(rank.net->calls.item<int>(), rank.index % saved_ranks + 1);
  const Net fresh(size);
  for (const auto& item : rank.net->named_parameters()) {
    const bool trained = item.key() != "frozen";
    EXPECT_EQ(item.value().requires_grad(), trained);
    const at::Tensor master =
        fresh.named_parameters()[item.key()].to(at::kFloat) - (trained ? rate : 0);
    EXPECT_TRUE(rank.engine.master_weights(item.value()).equal(master)) << item.key();
    rank.engine.with_gathered(
        {item.value()}, [&] { EXPECT_TRUE(item.value().equal(master.to(item.value().dtype()))); });
  }
  rank.engine.visit_shards([](const ShardView& shard) {
    const int64_t numel = shard.trainable ? shard.weight.numel : 0;
    EXPECT_EQ(shard.updates, shard.trainable ? 1 : 0);
    EXPECT_EQ(widened(shard.first_moment), std::vector<float>(numel, 1));
    EXPECT_EQ(widened(shard.second_moment), std::vector<float>(numel, 1));
  });
}

void expect_loads(Storage& storage, const fs::path& folder, int ranks, int saved_ranks = 4,
                  int64_t size = 5) {
  expect_no_incident(
      [&](const Platform& platform) {
        Rank rank(platform, size);
        EXPECT_EQ(rank.engine.load(folder), (CheckpointMetadata{{"cursor", "größe 4"}}));
        expect_first_step(rank, saved_ranks, size);
      },
      ranks, &storage);
}

// Never rewrite that folder: it stands for what users have stored.
TEST(Checkpoint, OpensOneOfFormat1) {
  for (const int ranks : {1, 4, 7}) {
    expect_loads(local_storage(), "engine/checkpoint/format_1", ranks);
  }
}

TEST(Checkpoint, GoesThroughTheLocalDiskAndReplacesOnlyItsOwnFiles) {
  const TemporaryFolder temporary;
  const fs::path folder = temporary.path() / "new/tag/";
  train_and_save(local_storage(), folder);
  temporary.write("new/tag/shard-0-notes.safetensors", "mine");
  train_and_save(local_storage(), folder, 2);
  EXPECT_THAT(local_storage().list(folder),
              ElementsAre("manifest.json", "shard-0-notes.safetensors", "shard-1-00000.safetensors",
                          "shard-1-00001.safetensors"));
  expect_loads(local_storage(), folder, 3, 2);
}

TEST(Checkpoint, ARankReadsLittleMoreThanItsOwnPart) {
  constexpr int64_t size = 1 << 21;
  sim::Disk disk;
  train_and_save(disk, "a", 2, size);
  expect_loads(disk, "a", 7, 2, size);
  EXPECT_LT(disk.bytes_read(), 1.15 * 3 * sizeof(float) * size);
}

std::string content_of(Storage& storage, const fs::path& path) {
  const auto file = storage.open(path);
  std::string text(file->size_bytes(), '\0');
  file->read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void replace(Storage& storage, const fs::path& path, std::string_view text) {
  storage.create(path)->append(std::as_bytes(std::span(text)));
}

// Loads into a job that is two steps in, and must be the same afterwards and able to go on.
void expect_refusal(Storage& storage, const std::string& cause, int64_t size = 5,
                    const EngineConfig& settings = config()) {
  expect_no_incident(
      [&](const Platform& platform) {
        Rank rank(platform, size, settings);
        rank.train();
        rank.train();
        const std::vector<float> before = rank.state();
        EXPECT_THAT(message_of<CheckpointError>([&] { rank.engine.load("a"); }), HasSubstr(cause));
        EXPECT_EQ(rank.state(), before);
        rank.train();
      },
      3, &storage);
}

TEST(Checkpoint, ADamagedFileIsRefusedOnEveryRank) {
  sim::Disk disk;
  train_and_save(disk, "a", 8);  // The last files hold no part of any parameter.
  for (const std::string& name : disk.list("a")) {
    const fs::path path = "a/" + name;
    const std::string whole = content_of(disk, path);
    for (const std::string& damaged :
         {whole.substr(0, whole.size() - 1), whole.substr(0, 20), std::string(), whole + " "}) {
      replace(disk, path, damaged);
      expect_refusal(disk, path);
    }
    disk.remove(path);
    expect_refusal(disk, path);
    replace(disk, path, whole);
  }
  replace(disk, "a/shard-0-00001.safetensors", content_of(disk, "a/shard-0-00002.safetensors"));
  expect_refusal(disk, "a/shard-0-00001.safetensors: does not match its checksum");
}

TEST(Checkpoint, NoAlteredByteGoesUnseen) {
  sim::Disk disk;
  train_and_save(disk, "a", 2);
  expect_no_incident(
      [&](const Platform& platform) {
        Rank rank(platform);
        for (const std::string& name : disk.list("a")) {
          const std::string whole = content_of(disk, "a/" + name);
          for (size_t at = 0; at < whole.size(); ++at) {
            std::string altered = whole;
            altered[at] ^= 1;
            replace(disk, "a/" + name, altered);
            EXPECT_THAT(message_of<CheckpointError>([&] { rank.engine.load("a"); }),
                        HasSubstr(name))
                << "byte " << at;
          }
          replace(disk, "a/" + name, whole);
        }
      },
      1, &disk);
}

TEST(Checkpoint, OneForSomethingElseIsRefused) {
  sim::Disk disk;
  train_and_save(disk, "a");
  expect_refusal(disk, "is for another model: 'wide' is fp32 [5] there, and fp32 [6] here", 6);
  expect_refusal(disk, "is for another optimizer", 5, {.optimizer = {.kind = OptimizerKind::sgd}});
  expect_no_incident(
      [](const Platform& platform) {
        Rank rank(platform);
        rank.net->register_parameter("added", torch::ones({1}));
        EXPECT_THAT(message_of<CheckpointError>([&] { rank.engine.load("a"); }),
                    HasSubstr("'added' is in this one, and not in the checkpoint"));
      },
      2, &disk);
  replace(disk, "a/manifest.json", R"({"format": 2})");
  expect_refusal(disk, "a/manifest.json: has format 2");
}

// Fails every change to the disk from the n-th on, as if the job had died there.
class FailingStorage final : public Storage {
 public:
  FailingStorage(Storage& real, int changes) : real_(real), changes_left_(changes) {}

  std::unique_ptr<WritableFile> create(const fs::path& path) override {
    return change(path).create(path);
  }
  std::unique_ptr<ReadableFile> open(const fs::path& path) override { return real_.open(path); }
  std::vector<std::string> list(const fs::path& folder) override { return real_.list(folder); }
  void rename(const fs::path& from, const fs::path& to) override { change(to).rename(from, to); }
  void remove(const fs::path& path) override { change(path).remove(path); }
  void sync_folder(const fs::path& folder) override { change(folder).sync_folder(folder); }

  bool has_failed() const { return changes_left_ < 0; }

 private:
  Storage& change(const fs::path& path) {
    if (--changes_left_ < 0) throw StorageError(path, "the disk is gone");
    return real_;
  }

  Storage& real_;
  std::atomic<int> changes_left_;
};

TEST(Checkpoint, ASaveThatStopsAnywhereLeavesTheOldOneOrTheNewOneWhole) {
  std::map<int64_t, int> outcomes;
  for (bool failed = true; failed;) {
    sim::Disk disk;
    train_and_save(disk, "a");
    FailingStorage failing(disk, outcomes[1] + outcomes[2]);
    std::atomic<int> refusals = 0;
    expect_no_incident(
        [&](const Platform& platform) {
          Rank rank(platform);
          rank.train();
          rank.train();
          if (message_of<CheckpointError>([&] {
                rank.engine.save("a");
              }).ends_with("the disk is gone")) {
            ++refusals;
          }
        },
        3, &failing);
    failed = failing.has_failed();

    int64_t steps = 0;
    expect_no_incident(
        [&](const Platform& platform) {
          Rank rank(platform);
          rank.engine.load("a");
          steps = rank.engine.progress().steps;
        },
        1, &disk);
    ASSERT_THAT(steps, testing::AnyOf(1, 2));
    EXPECT_TRUE(refusals == 3 || (refusals == 0 && steps == 2)) << refusals << " refusals";
    ++outcomes[steps];
  }
  EXPECT_GT(outcomes[1], 3);
}

}  // namespace
}  // namespace shardsim
