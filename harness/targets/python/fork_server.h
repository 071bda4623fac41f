#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "engine/platform/clock.h"
#include "harness/targets/python/launcher.h"
#include "support/process/channel.h"
#include "support/process/process.h"

namespace shardsim::harness::python {

// What the server and this process take, besides the ranks.
inline constexpr double server_bytes = 1 << 30;

// Whether it is "deepspeed", "deepspeed==VERSION" or "deepspeed@CHECKOUT".
bool names_deepspeed(const std::string& target);

// The Python process that forks the ranks: python/shardsim/fork_server.py. It ends, with all its
// ranks and their files, when this does, or when the thread that created this dies. It serves one
// job at a time, from any thread.
class ForkServer {
 public:
  struct Child {
    pid_t id = 0;
    Channel channel;
  };

  // `target` names DeepSpeed, or is "fsdp2", or "python" for whatever is installed, or "default"
  // for the user's DeepSpeed or else the newest that we test. A release is installed on first use.
  // Throws InputError if there is no such target, and std::runtime_error if it cannot be set up.
  // With a job's `command`, it runs in that command's Python, and a target swaps only DeepSpeed.
  explicit ForkServer(const std::string& target, std::span<const std::string> command = {});
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;
  ~ForkServer();

  // With "default" resolved.
  const std::string& target() const { return target_; }
  bool is_fsdp2() const { return target_ == "fsdp2"; }
  // As a report names it: "deepspeed 0.20.4", or "torch 2.13.0".
  std::string describe() const {
    const char* library = is_fsdp2() || version_of("deepspeed").empty() ? "torch" : "deepspeed";
    return library + (" " + version_of(library));
  }
  // Empty if the library is not there.
  std::string version_of(const std::string& library) const { return versions_.value(library, ""); }
  const std::filesystem::path& scratch() const { return scratch_; }

  // From now on its ranks meet in PyTorch's own groups, "gloo" or "nccl", and not in the simulator.
  // They then run all at once, without faults or stand-ins, and with NCCL on GPUs.
  void use_backend(std::string backend) { backend_ = std::move(backend); }
  bool is_simulated() const { return backend_.empty(); }
  bool is_on_gpus() const { return backend_ == "nccl"; }
  // From now on the launcher's other processes, which are in `run_ranks`, run a rank each. It must
  // have a backend. Throws std::runtime_error if one of them does not come in time.
  void meet(const Launcher& launcher, const std::filesystem::path& folder, Seconds timeout);

  // What a rank's process takes, besides its tensors.
  double process_bytes() const { return process_bytes_; }

  // Its scripts get the miniatures that the other's have made so far, and need not search again.
  void take_miniatures_of(const ForkServer& other) const;

  // Imports the modules, for all later ranks to share. A failure is fatal unless they are optional.
  void import(const std::vector<std::string>& modules, bool optional = false);
  // With its launcher's own parser. Throws InputError.
  Json read_command(std::span<const std::string> command, bool allows_network);
  // The same as `import`, for what a script imports, and sets up its isolation. Returns what its
  // ranks should be told. Throws InputError if it is not Python, and std::runtime_error if it
  // cannot be isolated.
  Json import_for(Json launch);
  // Another view of the user's files, as they really are. Null if the system allows none.
  Json isolate();
  Child fork(Json place);
  // For a campaign: one of the requests of python/shardsim/protocol.py, with its answer.
  Json ask(const Json& request);
  // Changes files as the ranks with that isolation see them.
  void damage(const Json& isolation, const Json& files);
  // Ends a process that has closed its channel or fallen silent, and says how it ended.
  int reap(pid_t process);
  // Ends all ranks, and all that they have started.
  void clear();

 private:
  Json answer() const;
  void end();

  std::string target_;
  std::optional<Process> process_;
  std::optional<Channel> channel_;
  std::mutex mutex_;
  Json versions_;
  double process_bytes_ = 0;
  std::string backend_;
  bool is_on_one_machine_ = true;
  std::filesystem::path scratch_;
  std::set<std::string> imported_;
};

// For a launcher's process other than 0: runs its rank of each job, until process 0 has ended.
// Returns false if it could not, and has then said why.
bool run_ranks(const Launcher& launcher, const std::filesystem::path& folder);

}  // namespace shardsim::harness::python
