// Resumes from FOLDER if it can, and trains up to step 4, with a save after each. Every rank has
// the same data, so the losses do not depend on their number. A rank may send itself a signal.
//
//   FOLDER TIMEOUT [SIGNAL RANK STEP backward|save]
#include <csignal>
#include <iostream>

#include "engine/mpi/testing.h"
#include "engine/testing.h"
#include "support/text.h"

namespace shardsim::mpi {
namespace {

struct SignalSender final : Observer, Storage {
  void on_phase(int64_t step, Phase phase) override {
    is_due = step == due_step;
    if (is_due && !in_save && phase == Phase::backward) raise(signal);
  }

  // Half way: some ranks have written their files, and this one's is empty.
  std::unique_ptr<WritableFile> create(const std::filesystem::path& path) override {
    std::unique_ptr<WritableFile> file = disk.create(path);
    if (is_due && in_save) raise(signal);
    return file;
  }

  std::unique_ptr<ReadableFile> open(const std::filesystem::path& path) override {
    return disk.open(path);
  }
  std::vector<std::string> list(const std::filesystem::path& folder) override {
    return disk.list(folder);
  }
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override {
    disk.rename(from, to);
  }
  void remove(const std::filesystem::path& path) override { disk.remove(path); }
  void sync_folder(const std::filesystem::path& folder) override { disk.sync_folder(folder); }

  Storage& disk = local_storage();
  int signal = 0;
  int64_t due_step = -1;
  bool in_save = false;
  bool is_due = false;
};

void train(std::span<char*> arguments, Platform platform) {
  const std::filesystem::path folder = arguments[0];
  const int rank = platform.communicator.rank();
  SignalSender sender;
  if (arguments.size() > 2 && std::stoi(arguments[3]) == rank) {
    sender.signal = std::stoi(arguments[2]);
    sender.due_step = std::stoi(arguments[4]);
    sender.in_save = arguments[5] == std::string_view("save");
  }
  platform.observer = &sender;
  platform.storage = &sender;

  const at::Device device(platform.device != nullptr ? platform.device->name() : "cpu");
  const auto model = seeded<TwoLayers>(0);
  model->to(device);
  const at::Tensor x = sample(0, 0).to(device);
  const auto loss = [&] { return model->head(model->body(x).tanh()).square().mean(); };
  EngineConfig config;
  config.zero.hpz = platform.communicator.world().size % 2 == 0 ? 2 : 1;
  config.zero.persistent_parameter_numel = 0;
  config.optimizer.learning_rate = 0.02;
  Engine engine(model, config, platform);
  if (std::filesystem::exists(folder / "manifest.json")) engine.load(folder);

  while (engine.progress().steps < 4) {
    const int64_t step = engine.progress().steps;
    engine.forward_backward(loss);
    const double value = engine.step().loss;
    if (rank == 0) std::cout << concat("step ", step, " loss ", value, "\n") << std::flush;
    engine.save(folder);
    // Not before, because LibTorch's first step is slow.
    platform.communicator.set_timeout(Seconds(std::stod(arguments[1])));
  }
}

}  // namespace

int train_victim(std::span<char*> arguments) {
  with_platform([&](const Platform& platform) { train(arguments, platform); });
  return 0;
}

}  // namespace shardsim::mpi
