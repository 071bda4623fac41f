// Engine::save and Engine::load.
#include <stdexcept>

#include "engine/checkpoint/transfer.h"
#include "engine/engine_impl.h"

namespace shardsim {
namespace {

Storage& required(Storage* storage) {
  if (storage == nullptr) {
    throw std::logic_error("checkpoints need a Platform with a Storage, such as local_storage()");
  }
  return *storage;
}

// A CheckpointError leaves the ranks in step, so it must not end the job.
template <typename Impl, typename Transfer>
void run_transfer(Impl& self, Phase phase, const Transfer& transfer) {
  std::exception_ptr refusal;
  self.collectively([&] {
    self.report_phase(phase);
    self.coordinator.synchronise();
    try {
      transfer(engine::LiveState{self.link.parameters(), self.link.buffers(), self.progress});
    } catch (const CheckpointError&) {
      refusal = std::current_exception();
    }
  });
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace

void Engine::save(const std::filesystem::path& folder, const CheckpointMetadata& metadata) {
  impl_->require_between_steps("save");
  Storage& storage = required(impl_->storage);
  run_transfer(*impl_, Phase::save, [&](const engine::LiveState& live) {
    save_checkpoint(impl_->context, storage, folder, live, metadata);
  });
}

CheckpointMetadata Engine::load(const std::filesystem::path& folder) {
  Impl& self = *impl_;
  self.require_between_steps("load");
  Storage& storage = required(self.storage);
  CheckpointMetadata metadata;
  run_transfer(self, Phase::load, [&](const engine::LiveState& live) {
    metadata = load_checkpoint(self.context, storage, folder, live);
    for (int id = 0; id < std::ssize(live.parameters); ++id) {
      self.coordinator.invalidate(id);
      self.link.set_trainable(id, live.parameters[id]->trainable);
    }
  });
  return metadata;
}

}  // namespace shardsim
