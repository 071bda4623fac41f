#include "harness/targets/python/fork_server.h"

#include <sys/resource.h>

#include "support/formats/input_error.h"
#include "support/formats/regex.h"
#include "support/process/resources.h"
#include "support/text.h"

namespace shardsim::harness::python {
namespace {

void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// With our package first on the path. Sets and dictionaries of strings get one order in every run.
ProcessOptions python_options(std::vector<std::string> module_and_arguments) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it.
  const char* path = std::getenv("PYTHONPATH");
  const std::string rest = path != nullptr && *path != '\0' ? concat(":", path) : "";
  module_and_arguments.insert(module_and_arguments.begin(), {base_python(), "-m"});
  return {.command = std::move(module_and_arguments),
          .variables = {{"PYTHONPATH", resource("python").string() + rest}},
          .defaults = {{"PYTHONHASHSEED", "0"}}};
}

ProcessOptions server_options(const std::string& target, std::span<const std::string> job,
                              const Channel& its_end) {
  ProcessOptions options = python_options({"shardsim.fork_server", "move", target});
  options.command.insert(options.command.end(), job.begin(), job.end());
  options.descriptors = {{Channel::to_parent, its_end.descriptor()}};
  return options;
}

constexpr const char* other_interpreter = "; SHARDSIM_PYTHON names another interpreter";

}  // namespace

bool names_deepspeed(const std::string& target) {
  static const formats::Regex forms(R"(deepspeed(==[0-9][0-9A-Za-z.+]*|@.+)?)");
  return forms.matches(target);
}

ForkServer::ForkServer(const std::string& target, std::span<const std::string> command)
    : target_(target) {
  allow_all_descriptors();
  try {
    auto [own_end, its_end] = Channel::open();
    process_.emplace(server_options(target, command, its_end));
    channel_ = std::move(own_end);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(concat(error.what(), other_interpreter));
  }
  try {
    const Json greeting = answer();
    process_bytes_ = greeting.at("process_bytes");
    target_ = greeting.at("target");
    versions_ = greeting.at("versions");
    scratch_ = greeting.at("scratch").get<std::string>();
  } catch (...) {
    end();
    throw;
  }
}

ForkServer::~ForkServer() {
  end();
}

void ForkServer::meet(const Launcher& launcher, const std::filesystem::path& folder,
                      Seconds timeout) {
  std::filesystem::create_directories(folder);
  const Json met = ask({{"do", "meet"},
                        {"file", launcher.meeting_file(folder)},
                        {"address", launcher.address},
                        {"processes", launcher.processes},
                        {"ranks_per_machine", launcher.ranks_per_machine},
                        {"timeout", timeout.count()}});
  scratch_ = met.at("scratch").get<std::string>();
  is_on_one_machine_ = launcher.is_on_one_machine();
}

void ForkServer::take_miniatures_of(const ForkServer& other) const {
  using std::filesystem::copy_options;
  constexpr const char* folder = "miniatures";  // As in python/shardsim/launch/isolation.py.
  if (!exists(other.scratch_ / folder)) return;
  std::filesystem::copy(other.scratch_ / folder, scratch_ / folder,
                        copy_options::recursive | copy_options::skip_existing);
}

void ForkServer::import(const std::vector<std::string>& modules, bool optional) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> missing = modules;
  std::erase_if(missing, [&](const std::string& name) { return !imported_.insert(name).second; });
  if (missing.empty()) return;
  channel_->send({{"do", "import"}, {"modules", missing}, {"optional", optional}});
  answer();
}

Json ForkServer::read_command(std::span<const std::string> command, bool allows_network) {
  Json read = ask({{"do", "read_command"}, {"words", command}, {"allows_network", allows_network}});
  if (read.contains("complaint")) throw formats::InputError({command[0]}, read["complaint"]);
  return read;
}

Json ForkServer::import_for(Json launch) {
  launch["do"] = "import_for";
  Json survey = ask(launch);
  if (survey.contains("syntax_error")) {
    throw formats::InputError({launch.at("script"), survey.at("line")}, survey["syntax_error"]);
  }
  return survey;
}

Json ForkServer::isolate() {
  return ask({{"do", "isolate"}}).at("isolation");
}

ForkServer::Child ForkServer::fork(Json place) {
  const std::scoped_lock lock(mutex_);
  auto [own_end, its_end] = Channel::open();
  place["do"] = "fork";
  place["backend"] = is_simulated() ? Json() : Json(backend_);
  place["is_on_one_machine"] = is_on_one_machine_;
  channel_->send(place);
  channel_->send_end_of(its_end);
  return {answer().at("process"), std::move(own_end)};
}

Json ForkServer::ask(const Json& request) {
  const std::scoped_lock lock(mutex_);
  channel_->send(request);
  return answer();
}

void ForkServer::damage(const Json& isolation, const Json& files) {
  ask({{"do", "damage"}, {"isolation", isolation}, {"files", files}});
}

int ForkServer::reap(pid_t process) {
  return ask({{"do", "reap"}, {"process", process}}).at("status");
}

void ForkServer::clear() {
  ask({{"do", "clear"}});
}

Json ForkServer::answer() const {
  try {
    Json fields = channel_->receive().fields;
    if (!fields.contains("failure")) return fields;
    const std::string failure = fields["failure"];
    if (fields.value("is_bad_input", false)) throw formats::InputError({"--target"}, failure);
    throw std::runtime_error(failure);
  } catch (const ChannelLost&) {
    throw std::runtime_error(
        concat(base_python(), " ended while it ran ", target_, other_interpreter));
  }
}

void ForkServer::end() {
  channel_.reset();
  process_->end(std::chrono::minutes(10));  // It has its ranks and their files to remove.
}

bool run_ranks(const Launcher& launcher, const std::filesystem::path& folder) {
  Process process(python_options({"shardsim.real.remote_rank", launcher.meeting_file(folder),
                                  concat(launcher.rank), concat(launcher.local_rank)}));
  while (!process.ends_within(std::chrono::hours(1))) {
  }
  return process.end() == 0;
}

}  // namespace shardsim::harness::python
