// The JSON form of the Trace Event Format. Each run is a process, and each rank some threads.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/reports/case.h"
#include "support/text.h"

namespace shardsim::cli {
namespace {

using Json = nlohmann::ordered_json;
using harness::OperationLog;

constexpr int64_t microseconds_per_tick = 10;
constexpr int operations_thread = 1;

class Tracer {
 public:
  Tracer(int process, std::string& text) : process_(process), text_(text) {}

  void write(const harness::Report& report) {
    add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", report.scenario}}}});
    name_thread(operations_thread, "operations", -1);
    for (const OperationLog& log : report.history.operations()) {
      add_slice(operations_thread, concat(log.name, ", step ", log.step), 0, log.ticks + 1,
                {{"dp", log.topology.ranks}});
      for (const auto& [rank, journal] : log.journals)
        add_collectives(rank, journal, log.ticks + 1);
      for (const auto& [tick, usage] : log.memory) {
        Json bytes;
        for (size_t i = 0; i < memory_kind_names.size(); ++i)
          bytes[std::string(memory_kind_names[i])] = usage.bytes_by_kind[i];
        add({{"ph", "C"}, {"name", "bytes on rank 0"}, {"args", bytes}}, tick);
      }
      start_tick_ += log.ticks + 1;
    }
    for (const harness::Finding& finding : report.results.findings) {
      add_slice(operations_thread, concat("FINDING ", finding.check), 0, 1, to_json(finding));
      ++start_tick_;
    }
  }

 private:
  // Slices of one thread must nest, so collectives that overlap get a lane each.
  void add_collectives(int rank, const sim::Journal& journal, int64_t last_tick) {
    std::vector<int64_t> lanes_busy_until;
    for (const sim::Journal::Entry& entry : journal.entries) {
      const size_t lane =
          std::ranges::find_if(lanes_busy_until,
                               [&](int64_t tick) { return tick <= entry.start_tick; }) -
          lanes_busy_until.begin();
      lanes_busy_until.resize(std::max(lanes_busy_until.size(), lane + 1));
      lanes_busy_until[lane] = entry.end_tick.value_or(last_tick);
      const Signature& signature = *entry.signature;
      add_slice(thread_of(rank, lane),
                concat(name_of(signature.kind), signature.purpose.empty() ? "" : " of ",
                       signature.purpose),
                entry.start_tick, lanes_busy_until[lane],
                {{"rank", rank},
                 {"parameters", join(signature.parameters)},
                 {"count", signature.count},
                 {"dtype", name_of(signature.dtype)},
                 {"group", concat(count_of(entry.group.size, "rank"), " from ", entry.group.first)},
                 {"completed", entry.end_tick.has_value()}});
    }
  }

  int thread_of(int rank, size_t lane) {
    const auto [entry, is_new] =
        threads_.try_emplace({rank, lane}, operations_thread + 1 + threads_.size());
    if (is_new)
      name_thread(entry->second,
                  concat("rank ", rank, lane == 0 ? "" : concat(", lane ", lane + 1)), rank);
    return entry->second;
  }

  void name_thread(int thread, const std::string& name, int position) {
    add({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", name}}}}, 0, thread);
    add({{"ph", "M"}, {"name", "thread_sort_index"}, {"args", {{"sort_index", position}}}}, 0,
        thread);
  }

  void add_slice(int thread, const std::string& name, int64_t start, int64_t end,
                 const Json& details) {
    add({{"ph", "X"},
         {"name", name},
         {"dur", (end - start) * microseconds_per_tick},
         {"args", details}},
        start, thread);
  }

  void add(Json event, int64_t tick = 0, int thread = operations_thread) {
    // Viewers take a thread's number to be unique among all processes.
    constexpr int threads_per_process = 100'000;
    event.update(Json{{"pid", process_},
                      {"tid", int64_t{process_} * threads_per_process + thread},
                      {"ts", (start_tick_ + tick) * microseconds_per_tick}});
    text_ +=
        (text_.empty() ? "" : ",\n") + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  int process_;
  std::string& text_;
  int64_t start_tick_ = 0;  // Of the log.
  std::map<std::pair<int, size_t>, int> threads_;
};

}  // namespace

std::string trace_json(std::span<const harness::Report> runs) {
  std::string events;
  int process = 0;
  for (const harness::Report& run : runs) Tracer(++process, events).write(run);
  return "{\"traceEvents\": [\n" + events + "\n]}\n";
}

}  // namespace shardsim::cli
