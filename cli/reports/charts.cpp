#include <algorithm>
#include <cmath>

#include "cli/reports/pictures.h"

namespace shardsim::cli {
namespace {

using harness::OperationLog;
using harness::Step;

constexpr double left = 120;
constexpr double right = picture_width - 20;
constexpr double top = 12;
constexpr double bottom = 190;
constexpr double height = bottom + 26;

struct Axis {
  double low = 0;
  double high = 1;
  double from = 0;  // In the picture.
  double to = 1;

  double at(double value) const {
    return high == low ? (from + to) / 2 : from + (to - from) * (value - low) / (high - low);
  }
};

std::string grid_lines(const Axis& y, std::string (*format)(double)) {
  constexpr int intervals = 4;
  std::string body;
  for (int i = 0; i <= (y.high == y.low ? 0 : intervals); ++i) {
    const double value = y.low + (y.high - y.low) * i / intervals;
    body += rectangle("grid", left, y.at(value), right - left, 0.5) +
            label(left - 10, y.at(value) + 4, "end", format(value));
  }
  return body;
}

// The line breaks where there is no number, and where a restart rewinds.
std::string series(std::string_view style, double radius, std::span<const Step> steps,
                   double (*value_of)(const Step&), const Axis& x, const Axis& y) {
  constexpr size_t max_dots = 200;
  std::string path;
  std::string dots;
  bool joins = false;
  for (size_t i = 0; i < steps.size(); ++i) {
    const double value = value_of(steps[i]);
    const bool follows =
        std::exchange(joins, std::isfinite(value)) && steps[i].step > steps[i - 1].step;
    if (!joins) continue;
    const double along = x.at(static_cast<double>(i));
    path += concat(follows ? "L" : "M", along, " ", y.at(value));
    if (steps.size() <= max_dots)
      dots += concat("<circle cx='", along, "' cy='", y.at(value), "' r='", radius, "'/>");
  }
  return concat("<g class='", style, "'><path d='", path, "'/>", dots, "</g>\n");
}

double loss_of(const Step& step) {
  return step.loss;
}
double reference_of(const Step& step) {
  return step.reference_loss.value_or(std::nan(""));
}

// For each column of pixels, the fullest moment in it.
std::vector<sim::MemoryUsage> columns_of(std::span<const OperationLog> operations, const Axis& x) {
  std::vector<std::optional<sim::MemoryUsage>> fullest(static_cast<size_t>(right - left) + 1);
  std::vector<std::optional<sim::MemoryUsage>> last = fullest;
  int64_t start = 0;
  for (const OperationLog& log : operations) {
    for (const auto& [tick, usage] : log.memory) {
      const auto column = static_cast<size_t>(x.at(static_cast<double>(start + tick)) - left);
      if (!fullest[column] || usage.total_bytes() > fullest[column]->total_bytes())
        fullest[column] = usage;
      last[column] = usage;
    }
    start += log.ticks + 1;
  }
  std::vector<sim::MemoryUsage> columns;
  sim::MemoryUsage held;
  for (size_t i = 0; i < fullest.size(); ++i) {
    columns.push_back(fullest[i].value_or(held));
    held = last[i].value_or(held);
  }
  return columns;
}

// The top kind first, so that each lower one is drawn over it.
std::string stacked_areas(std::span<const sim::MemoryUsage> columns, const Axis& y) {
  std::string body;
  for (int64_t kinds = std::ssize(memory_kind_names); kinds > 0; --kinds) {
    std::string path = concat("M", left, " ", bottom);
    int64_t level = -1;
    for (size_t i = 0; i < columns.size(); ++i) {
      const auto& bytes = columns[i].bytes_by_kind;
      const int64_t sum = std::accumulate(bytes.begin(), bytes.begin() + kinds, int64_t{0});
      if (std::exchange(level, sum) != sum)
        path += concat("H", left + static_cast<double>(i), "V", y.at(static_cast<double>(sum)));
    }
    body +=
        concat("<path class='kind-", kinds - 1, "' d='", path, "H", right, "V", bottom, "z'/>\n");
  }
  return body;
}

}  // namespace

std::string loss_chart(std::span<const Step> steps) {
  Axis y{HUGE_VAL, -HUGE_VAL, bottom - 8, top};
  std::optional<double> widest_gap;
  for (const Step& step : steps) {
    for (const double value : {step.loss, reference_of(step)}) {
      if (std::isfinite(value))
        std::tie(y.low, y.high) = std::pair(std::min(y.low, value), std::max(y.high, value));
    }
    const double gap = std::abs(step.loss - reference_of(step));
    if (std::isfinite(gap)) widest_gap = std::max(widest_gap.value_or(0), gap);
  }
  if (y.low > y.high) return "";
  const Axis x{0, static_cast<double>(steps.size() - 1), left + 20, right - 20};
  std::string body =
      grid_lines(y, [](double value) { return concat(std::setprecision(6), value); });
  for (size_t i = 0; i < steps.size(); i += steps.size() / 12 + 1) {
    body +=
        label(x.at(static_cast<double>(i)), bottom + 18, "middle", concat("step ", steps[i].step));
  }
  body += series("reference", 7, steps, reference_of, x, y) +
          series("observed", 3, steps, loss_of, x, y);
  std::string caption = swatch("observed", "sharded");
  caption += widest_gap
                 ? swatch("reference", "the unsharded reference") +
                       concat("They differ by ", std::setprecision(3), *widest_gap, " at most.")
                 : "There is no reference for this run.";
  const int64_t missing =
      std::ranges::count_if(steps, [](const Step& step) { return !std::isfinite(step.loss); });
  if (missing > 0) caption += concat(" In ", count_of(missing, "step"), " the loss is not finite.");
  return figure("Loss", height, body, caption);
}

std::string memory_chart(std::span<const OperationLog> operations) {
  Axis x{0, 0, left, right};
  for (const OperationLog& log : operations) x.high += static_cast<double>(log.ticks + 1);
  const std::vector<sim::MemoryUsage> columns = columns_of(operations, x);
  const int64_t most = std::ranges::max(columns, {}, &sim::MemoryUsage::total_bytes).total_bytes();
  if (most == 0) return "";
  const Axis y{0, static_cast<double>(most), bottom, top};
  std::string body = grid_lines(y, format_bytes) + stacked_areas(columns, y);
  double start = 0;
  double free_from = 0;
  for (const OperationLog& log : operations) {
    const double place = x.at(std::exchange(start, start + static_cast<double>(log.ticks + 1)));
    if (place < free_from || place > right - 30) continue;
    const std::string name = log.name == "train" ? concat("step ", log.step) : log.name;
    body += rectangle("tick", place, bottom, 1, 20) + label(place + 3, bottom + 18, "start", name);
    free_from = place + 7 * static_cast<double>(name.size());
  }
  std::string caption;
  for (size_t i = 0; i < memory_kind_names.size(); ++i)
    caption += swatch(concat("kind-", i), memory_kind_names[i]);
  return figure("Memory on rank 0", height, body,
                caption + "Activations are not included. Time counts collectives.");
}

}  // namespace shardsim::cli
