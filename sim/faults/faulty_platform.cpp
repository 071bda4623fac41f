#include "sim/faults/faulty_platform.h"

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

#include "support/text.h"

namespace shardsim::sim {
namespace {

namespace fs = std::filesystem;

constexpr Ticket skipped{-1};

// Every reader of a checkpoint's files reads this byte, which is inside a header.
constexpr int64_t early_byte = 10;

class OutOfMemory final : public std::bad_alloc {
 public:
  explicit OutOfMemory(int rank)
      : message_(std::make_shared<const std::string>(concat("rank ", rank, " is out of memory"))) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // Copies without throwing.
};

// All ones are NaN in every float type, also as the step of a quantized block.
void spoil_gradient(const Collective& collective, Device* device) {
  const int64_t bytes =
      collective.dtype == DType::byte ? collective.piece_bytes() : element_bytes(collective.dtype);
  transfer(device, std::vector(bytes, std::byte{0xff}), const_cast<void*>(collective.input));
}

void flip_last_bit(ConstElements element, Device* device) {
  std::byte lowest{};
  transfer(device, element.bytes().first(1), &lowest);
  lowest ^= std::byte{1};
  transfer(device, {&lowest, 1}, const_cast<std::byte*>(element.data));
}

}  // namespace

class FaultyPlatform::File final : public WritableFile, public ReadableFile {
 public:
  File(FaultyPlatform& owner, fs::path path, std::unique_ptr<WritableFile> file)
      : owner_(owner), path_(std::move(path)), writable_(std::move(file)) {}
  File(FaultyPlatform& owner, fs::path path, std::unique_ptr<ReadableFile> file, bool corrupt)
      : owner_(owner), path_(std::move(path)), readable_(std::move(file)), corrupt_(corrupt) {}

  // A write that fails has got half of the way.
  void append(std::span<const std::byte> bytes) override {
    if (owner_.death_.empty()) writable_->append(bytes.first(bytes.size() / 2));
    owner_.pass_to_disk(Call::write, path_);
    writable_->append(bytes.subspan(bytes.size() / 2));
  }

  void sync() override {
    owner_.pass_to_disk(Call::write, path_);
    writable_->sync();
  }

  int64_t size_bytes() const override { return readable_->size_bytes(); }

  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    owner_.pass_to_disk(Call::read, path_);
    readable_->read(offset_bytes, bytes);
    const int64_t at = early_byte - offset_bytes;
    if (corrupt_ && at >= 0 && at < std::ssize(bytes)) bytes[at] ^= std::byte{1};
  }

 private:
  FaultyPlatform& owner_;
  fs::path path_;
  std::unique_ptr<WritableFile> writable_;
  std::unique_ptr<ReadableFile> readable_;
  bool corrupt_ = false;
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
  const std::optional<FaultKind> fault = pass(call, collective.kind);
  if (fault == FaultKind::skip_collective) return skipped;
  if (fault == FaultKind::nonfinite_gradient) spoil_gradient(collective, real_.device);
  return real_.communicator.start(collective);
}

void FaultyPlatform::wait(Ticket ticket) {
  pass(Call::wait);
  if (ticket != skipped) real_.communicator.wait(ticket);
}

void* FaultyPlatform::allocate(int64_t size_bytes, MemoryKind kind) {
  if (pass(Call::allocate)) throw OutOfMemory(rank());
  return real_.memory.allocate(size_bytes, kind);
}

void FaultyPlatform::on_phase(int64_t step, Phase phase) {
  trigger_.enter(phase);
  if (real_.observer != nullptr) real_.observer->on_phase(step, phase);
}

void FaultyPlatform::on_pin(std::span<const std::string_view> names) {
  if (real_.observer != nullptr) real_.observer->on_pin(names);
}

void FaultyPlatform::on_event(Event event) {
  if (real_.observer != nullptr) real_.observer->on_event(event);
}

void FaultyPlatform::on_use(const ParameterUse& use) {
  if (trigger_.in_pass() && !use.values.empty() && pass(Call::use)) {
    flip_last_bit(use.values.slice(use.values.numel / 2, 1), real_.device);
  }
  if (real_.observer != nullptr) real_.observer->on_use(use);
}

void FaultyPlatform::on_shard(const ShardView& shard) {
  if (real_.observer != nullptr) real_.observer->on_shard(shard);
}

std::unique_ptr<WritableFile> FaultyPlatform::create(const fs::path& path) {
  pass_to_disk(Call::create, path);
  return std::make_unique<File>(*this, path, real_.storage->create(path));
}

// Other ranks may be reading the file, so for now only this one sees the damage.
std::unique_ptr<ReadableFile> FaultyPlatform::open(const fs::path& path) {
  const std::optional<FaultKind> fault = pass_to_disk(Call::open, path);
  if (fault == FaultKind::missing_file) {
    throw StorageError(path, "cannot be read: No such file or directory");
  }
  return std::make_unique<File>(*this, path, real_.storage->open(path),
                                fault == FaultKind::corrupt_file);
}

std::vector<std::string> FaultyPlatform::list(const fs::path& folder) {
  pass_to_disk(Call::read, folder);
  return real_.storage->list(folder);
}

void FaultyPlatform::rename(const fs::path& from, const fs::path& to) {
  pass_to_disk(Call::write, to);
  real_.storage->rename(from, to);
  trigger_.on_rename(from, to);
}

void FaultyPlatform::remove(const fs::path& path) {
  pass_to_disk(Call::remove, path);
  real_.storage->remove(path);
}

void FaultyPlatform::sync_folder(const fs::path& folder) {
  pass_to_disk(Call::write, folder);
  real_.storage->sync_folder(folder);
}

std::optional<FaultKind> FaultyPlatform::pass(Call call, std::optional<CollectiveKind> collective,
                                              const fs::path& file) {
  if (!death_.empty()) throw CommunicationError(death_);
  const std::optional<FaultKind> fault = trigger_.on_call(call, collective, file);
  const auto sleep_then_die = [&](Seconds duration, const char* how) {
    death_ = concat("rank ", rank(), " ", how);
    real_.clock->sleep(duration);
    die(how);
  };
  if (fault == FaultKind::crash) die("crashed");
  if (fault == FaultKind::power_loss) die("lost power");
  if (fault == FaultKind::hang) {
    sleep_then_die(Seconds(std::numeric_limits<double>::infinity()), "hangs");
  }
  // Later than the others' time-outs, because nobody can hear from it.
  if (fault == FaultKind::link_down) sleep_then_die(2 * timeout_, "has lost its link");
  if (fault != FaultKind::straggle) return fault;
  real_.clock->sleep(timeout_ / 100);
  return std::nullopt;
}

std::optional<FaultKind> FaultyPlatform::pass_to_disk(Call call, const fs::path& file) {
  const std::optional<FaultKind> fault = pass(call, {}, file);
  if (fault == FaultKind::disk_full) {
    throw StorageError(file, "cannot be written: No space left on device");
  }
  if (fault == FaultKind::io_error) throw StorageError(file, "Input/output error");
  return fault;
}

void FaultyPlatform::die(const std::string& how) {
  death_ = concat("rank ", rank(), " ", how);
  abort();
  throw CommunicationError(death_);
}

void damage_file(Storage& storage, const FiredFault& firing) {
  if (std::ranges::count(storage.list(firing.file.parent_path()),
                         firing.file.filename().string()) == 0) {
    return;
  }
  if (firing.fault.kind == FaultKind::missing_file) {
    storage.remove(firing.file);
  } else {
    const std::unique_ptr<ReadableFile> original = storage.open(firing.file);
    std::vector<std::byte> bytes(original->size_bytes());
    original->read(0, bytes);
    // An addition, so that a second fault cannot undo the first.
    if (!bytes.empty()) bytes.back() = static_cast<std::byte>(static_cast<int>(bytes.back()) + 1);
    const std::unique_ptr<WritableFile> file = storage.create(firing.file);
    file->append(bytes);
    file->sync();
  }
  storage.sync_folder(firing.file.parent_path());
}

}  // namespace shardsim::sim
