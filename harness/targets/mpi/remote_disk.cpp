#include "harness/targets/mpi/remote_disk.h"

#include "harness/targets/mpi/protocol.h"

namespace shardsim::harness::validation {
namespace {

namespace fs = std::filesystem;

enum class DiskCall { create, open, list, rename, remove, sync_folder, append, sync, read };

// An answer's header is the error, if there was one.
template <typename... Arguments>
mpi::Bytes ask(mpi::World& world, const Arguments&... request) {
  world.send(controller, to_controller, encode(Answer::disk_request),
             mpi::Payload(encode(request...)));
  mpi::Message answer = next_message(world, disk_answers);
  if (answer.header.empty()) return std::move(answer.payload);
  const auto error = Decoder(answer.header).take<std::string>();
  const size_t colon = error.find(": ");
  throw StorageError(error.substr(0, colon), error.substr(colon + 2));
}

class RemoteFile final : public WritableFile, public ReadableFile {
 public:
  RemoteFile(mpi::World& world, std::span<const std::byte> answer) : world_(world) {
    Decoder{answer}(handle_, size_bytes_);
  }

  void append(std::span<const std::byte> bytes) override {
    ask(world_, DiskCall::append, handle_, bytes);
  }
  void sync() override { ask(world_, DiskCall::sync, handle_); }
  int64_t size_bytes() const override { return size_bytes_; }
  void read(int64_t offset_bytes, std::span<std::byte> bytes) override {
    std::ranges::copy(ask(world_, DiskCall::read, handle_, offset_bytes, bytes.size()),
                      bytes.begin());
  }

 private:
  mpi::World& world_;
  size_t handle_ = 0;
  int64_t size_bytes_ = 0;
};

class RemoteDisk final : public Storage {
 public:
  explicit RemoteDisk(mpi::World& world) : world_(world) {}

  std::unique_ptr<WritableFile> create(const fs::path& path) override {
    return std::make_unique<RemoteFile>(world_, ask(world_, DiskCall::create, path.string()));
  }
  std::unique_ptr<ReadableFile> open(const fs::path& path) override {
    return std::make_unique<RemoteFile>(world_, ask(world_, DiskCall::open, path.string()));
  }
  std::vector<std::string> list(const fs::path& folder) override {
    return Decoder(ask(world_, DiskCall::list, folder.string())).take<std::vector<std::string>>();
  }
  void rename(const fs::path& from, const fs::path& to) override {
    ask(world_, DiskCall::rename, from.string(), to.string());
  }
  void remove(const fs::path& path) override { ask(world_, DiskCall::remove, path.string()); }
  void sync_folder(const fs::path& folder) override {
    ask(world_, DiskCall::sync_folder, folder.string());
  }

 private:
  mpi::World& world_;
};

}  // namespace

std::unique_ptr<Storage> connect_to_disk(mpi::World& world) {
  return std::make_unique<RemoteDisk>(world);
}

void DiskServer::answer(const mpi::Message& request) {
  try {
    world_.send(request.from, disk_answers, {}, mpi::Payload(perform(request.payload)));
  } catch (const StorageError& error) {
    world_.send(request.from, disk_answers, encode(std::string(error.what())));
  }
}

mpi::Bytes DiskServer::perform(std::span<const std::byte> request) {
  Decoder in(request);
  const auto path = [&] { return fs::path(in.take<std::string>()); };
  switch (in.take<DiskCall>()) {
    case DiskCall::create:
      writable_.push_back(disk_.create(path()));
      return encode(writable_.size() - 1, int64_t{0});
    case DiskCall::open:
      readable_.push_back(disk_.open(path()));
      return encode(readable_.size() - 1, readable_.back()->size_bytes());
    case DiskCall::list:
      return encode(disk_.list(path()));
    case DiskCall::rename: {
      const fs::path from = path();
      disk_.rename(from, path());
      break;
    }
    case DiskCall::remove:
      disk_.remove(path());
      break;
    case DiskCall::sync_folder:
      disk_.sync_folder(path());
      break;
    case DiskCall::append: {
      WritableFile& file = *writable_.at(in.take<size_t>());
      file.append(in.take<mpi::Bytes>());
      break;
    }
    case DiskCall::sync:
      writable_.at(in.take<size_t>())->sync();
      break;
    case DiskCall::read: {
      ReadableFile& file = *readable_.at(in.take<size_t>());
      const auto offset_bytes = in.take<int64_t>();
      mpi::Bytes bytes(in.take<size_t>());
      file.read(offset_bytes, bytes);
      return bytes;
    }
  }
  return {};
}

}  // namespace shardsim::harness::validation
