#include "sim/faults/faulty_platform.h"

#include <new>
#include <utility>

#include "support/text.h"

namespace shardsim::sim {
namespace {

namespace fs = std::filesystem;

constexpr Ticket skipped{-1};

}  // namespace

class FaultyPlatform::File final : public WritableFile, public ReadableFile {
 public:
  using AfterRead = decltype(Injection::after_read);

  File(FaultyPlatform& owner, fs::path path, std::unique_ptr<WritableFile> file)
      : owner_(owner), path_(std::move(path)), writable_(std::move(file)) {}
  File(FaultyPlatform& owner, fs::path path, std::unique_ptr<ReadableFile> file,
       AfterRead after_read)
      : owner_(owner),
        path_(std::move(path)),
        readable_(std::move(file)),
        after_read_(std::move(after_read)) {}

  // A write that fails has got half of the way.
  void append(std::span<const std::byte> bytes) override {
    if (owner_.death_.empty()) writable_->append(bytes.first(bytes.size() / 2));
    owner_.pass({.call = Call::write, .file = path_});
    writable_->append(bytes.subspan(bytes.size() / 2));
  }

  void sync() override {
    owner_.pass({.call = Call::write, .file = path_});
    writable_->sync();
  }

  int64_t size_bytes() const override { return readable_->size_bytes(); }

  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    owner_.pass({.call = Call::read, .file = path_});
    readable_->read(offset_bytes, bytes);
    if (after_read_) after_read_(offset_bytes, bytes);
  }

 private:
  FaultyPlatform& owner_;
  fs::path path_;
  std::unique_ptr<WritableFile> writable_;
  std::unique_ptr<ReadableFile> readable_;
  AfterRead after_read_;
};

void FaultyPlatform::set_timeout(Seconds timeout) {
  timeout_ = timeout;
  real_.communicator.set_timeout(timeout);
}

Ticket FaultyPlatform::start(const Collective& collective) {
  // Of qgZ's two hops only the first, which is sure to begin with a real element.
  const bool has_gradients =
      collective.purpose == "gradients" || collective.purpose == "gradients within the node";
  Call call = has_gradients ? Call::start_gradients : Call::start;
  if (collective.group.size == 1) {
    call = has_gradients ? Call::start_gradients_alone : Call::start_alone;
  }
  if (pass({.call = call, .collective = &collective}).drops_collective) return skipped;
  return real_.communicator.start(collective);
}

void FaultyPlatform::wait(Ticket ticket) {
  pass({Call::wait});
  if (ticket != skipped) real_.communicator.wait(ticket);
}

void* FaultyPlatform::allocate(int64_t size_bytes, MemoryKind kind) {
  pass({Call::allocate});
  return real_.memory.allocate(size_bytes, kind);
}

void FaultyPlatform::on_phase(int64_t step, Phase phase) {
  trigger_.enter(phase);
  observer_.on_phase(step, phase);
}

void FaultyPlatform::on_use(const ParameterUse& use) {
  if (trigger_.in_pass() && !use.values.empty()) pass({.call = Call::use, .parameter = use.values});
  observer_.on_use(use);
}

std::unique_ptr<WritableFile> FaultyPlatform::create(const fs::path& path) {
  pass({.call = Call::create, .file = path});
  return std::make_unique<File>(*this, path, real_.storage->create(path));
}

std::unique_ptr<ReadableFile> FaultyPlatform::open(const fs::path& path) {
  Injection passed = pass({.call = Call::open, .file = path});
  return std::make_unique<File>(*this, path, real_.storage->open(path),
                                std::move(passed.after_read));
}

std::vector<std::string> FaultyPlatform::list(const fs::path& folder) {
  pass({.call = Call::read, .file = folder});
  return real_.storage->list(folder);
}

void FaultyPlatform::rename(const fs::path& from, const fs::path& to) {
  pass({.call = Call::write, .file = to});
  real_.storage->rename(from, to);
  trigger_.on_rename(from, to);
}

void FaultyPlatform::remove(const fs::path& path) {
  pass({.call = Call::remove, .file = path});
  real_.storage->remove(path);
}

void FaultyPlatform::sync_folder(const fs::path& folder) {
  pass({.call = Call::write, .file = folder});
  real_.storage->sync_folder(folder);
}

Injection FaultyPlatform::pass(Injection call) {
  if (!death_.empty()) throw CommunicationError(death_);
  const FaultKind* fault = trigger_.on_call(call);
  if (fault == nullptr) return call;
  call.platform = &real_;
  call.timeout = timeout_;
  fault->inject(call);
  if (!call.death) return call;
  death_ = concat("rank ", rank(), " ", call.death->how);
  if (call.death->after > Seconds(0)) real_.clock->sleep(call.death->after);
  abort();
  throw CommunicationError(death_);
}

}  // namespace shardsim::sim
