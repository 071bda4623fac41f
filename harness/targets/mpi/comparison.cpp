#include "harness/targets/mpi/comparison.h"

#include <bit>
#include <iomanip>

#include "support/text.h"

namespace shardsim::harness::validation {
namespace {

using Found = std::optional<Difference>;

std::string describe(const sim::Traffic& traffic) {
  return concat(traffic.cross_node_bytes, " bytes across nodes and ", traffic.in_node_bytes,
                " inside them");
}

std::string describe(const std::vector<Started>& trace, size_t at) {
  if (at >= trace.size()) return "none";
  const RankGroup& group = trace[at].group;
  return concat(trace[at].signature.describe(), " among ranks ", group.first, "-",
                group.rank_at(group.size - 1), ", receiving ", describe(trace[at].traffic));
}

std::string describe_end(const Observation& observed) {
  std::vector<std::string_view> faults;
  faults.reserve(observed.fired.size());
  for (const sim::FiredFault& firing : observed.fired) faults.push_back(firing.fault.kind->name);
  return concat(observed.incidents.empty() ? "finished" : "stopped",
                faults.empty() ? "" : " after ", join(faults));
}

// An observation has only the lists that its activity shows.
template <typename Item>
const Item& at_or_none(const std::vector<Item>& items, size_t at) {
  static const Item none;
  return at < items.size() ? items[at] : none;
}

std::span<const float> elements_in(const Gradients& gradients, size_t p) {
  const std::optional<std::vector<float>>& gradient = at_or_none(gradients, p);
  return gradient ? std::span(*gradient) : std::span<const float>();
}

// The same operation on both sides. Each function finds the first difference of one kind.
struct Pair {
  const Job& job;
  const Observation& simulated;
  const Observation& real;
  int64_t& values;

  Found differs(std::optional<int> rank, const std::string& parameter, std::string_view what,
                const auto& in_simulated, const auto& in_real) const {
    return Difference{job.step, rank, parameter,
                      concat(std::setprecision(17), what, " differs\nsimulated: ", in_simulated,
                             "\nreal: ", in_real)};
  }

  Found in_ends() const {
    const auto index = &sim::FiredFault::index;
    if (simulated.incidents.empty() == real.incidents.empty() &&
        std::ranges::equal(simulated.fired, real.fired, {}, index, index)) {
      return std::nullopt;
    }
    Found found =
        differs({}, "", "the end of the operation", describe_end(simulated), describe_end(real));
    const auto& incidents = real.incidents.empty() ? simulated.incidents : real.incidents;
    if (incidents.empty()) return found;
    found->rank = incidents[0].ranks[0];
    found->parameter = incidents[0].parameter;
    found->message += "\n" + incidents[0].message;
    return found;
  }

  Found in_collectives() const {
    Found first;
    size_t first_at = std::numeric_limits<size_t>::max();
    for (int rank = 0; rank < job.dp(); ++rank) {
      const std::vector<Started>& one = simulated.ranks[rank].trace;
      const std::vector<Started>& other = real.ranks[rank].trace;
      const size_t at = std::ranges::mismatch(one, other).in1 - one.begin();
      if (one == other || at >= first_at) continue;
      first_at = at;
      const auto& names = (at < other.size() ? other : one)[at].signature.parameters;
      first = differs(rank, names.empty() ? "" : names[0], concat("collective ", at),
                      describe(one, at), describe(other, at));
    }
    return first;
  }

  Found in_traffic() const {
    if (simulated.traffic == real.traffic) return std::nullopt;
    return differs({}, "", "the traffic", describe(simulated.traffic), describe(real.traffic));
  }

  Found in_work() const {
    const auto batches_in = [](const Observation& of, int rank) {
      return at_or_none(of.script.batches, rank);
    };
    for (int rank = 0; rank < job.dp(); ++rank) {
      if (simulated.ranks[rank].requests != real.ranks[rank].requests)
        return Difference{job.step, rank, "", "the modules asked for other parameters"};
      if (batches_in(simulated, rank) != batches_in(real, rank))
        return Difference{job.step, rank, "", "the rank trained on other batches"};
    }
    return std::nullopt;
  }

  // `numbers_of` gives a vector of a rank's.
  Found in_ranks(std::string_view what, const auto& numbers_of) const {
    const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
    for (int rank = 0; rank < job.dp(); ++rank) {
      const std::vector<double> one = numbers_of(simulated.ranks[rank]);
      const std::vector<double> other = numbers_of(real.ranks[rank]);
      values += std::ssize(one);
      if (std::ranges::equal(one, other, {}, bits, bits)) continue;
      const auto text = [](const std::vector<double>& numbers) {
        std::ostringstream out;
        for (const double number : numbers) out << std::setprecision(17) << number << " ";
        return out.str();
      };
      return differs(rank, "", what, text(one), text(other));
    }
    return std::nullopt;
  }

  // `elements_of` gives a parameter's, from an observation and its position.
  Found in_parameters(std::string_view what, const auto& elements_of,
                      std::optional<int> rank = {}) const {
    const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
    for (size_t p = 0; p < job.parameters().size(); ++p) {
      const std::span<const float> one = elements_of(simulated, p);
      const std::span<const float> other = elements_of(real, p);
      const models::ParameterSpec& parameter = job.parameters()[p];
      values += std::ssize(one);
      if (one.size() != other.size()) {
        return differs(rank, parameter.name, concat("the length of its ", what), one.size(),
                       other.size());
      }
      const int64_t at = std::ranges::mismatch(one, other, {}, bits, bits).in1 - one.begin();
      if (at == std::ssize(one)) continue;
      if (!rank && !job.conventions.own_operators) rank = at / job.shard_numel(parameter.numel());
      return differs(rank, parameter.name, concat("element ", at, " of its ", what),
                     format_exact(one[at]), format_exact(other[at]));
    }
    return std::nullopt;
  }

  // What each rank has computed by itself.
  Found in_passes() const {
    Found found =
        in_ranks("the loss of a micro-batch", [](const RankObservation& of) { return of.losses; });
    for (int rank = 0; rank < job.dp(); ++rank) {
      for (size_t pass = 0; !found && pass < simulated.ranks[rank].gradients.size(); ++pass) {
        const auto own = [&](const Observation& of, size_t p) {
          return elements_in(at_or_none(of.ranks[rank].gradients, pass), p);
        };
        found = in_parameters("gradient before the reduction", own, rank);
      }
    }
    return found;
  }

  Found in_reductions() const {
    const Found found = in_parameters(
        "gradient", [](const Observation& of, size_t p) { return elements_in(of.gradients, p); });
    return found ? found
                 : in_ranks("the step's loss or gradient norm", [](const RankObservation& of) {
                     return std::vector{of.summary.loss, of.summary.gradient_norm};
                   });
  }

  Found in_state() const {
    Found found = in_parameters("weight", [](const Observation& of, size_t p) {
      return std::span(at_or_none(of.state.weights, p));
    });
    if (found) return found;
    found = in_parameters("first moment", [](const Observation& of, size_t p) {
      return std::span(at_or_none(of.state.optimizer, p).first_moment);
    });
    if (found) return found;
    return in_parameters("second moment", [](const Observation& of, size_t p) {
      return std::span(at_or_none(of.state.optimizer, p).second_moment);
    });
  }
};

}  // namespace

void Comparison::add(const Job& job, const Observation& simulated, const Observation& real) {
  if (is_over()) return;
  const Pair pair{job, simulated, real, values_};
  difference_ = pair.in_ends();
  // How far a rank of a stopped job gets depends on when it hears of the stop. On NCCL, that may
  // even decide whether it gets to a second fault.
  if (difference_ && job.sums_on_the_wire && !simulated.incidents.empty() &&
      !real.incidents.empty() && !real.fired.empty() &&
      real.fired.size() < simulated.fired.size()) {
    difference_.reset();
    undecided_ = concat("in step ", job.step, ", NCCL stopped a rank before its fault could fire");
  }
  if (difference_ || !real.incidents.empty()) return;
  if (job.conventions.own_operators) {
    if (!is_on_other_device_) difference_ = pair.in_work();
  } else {
    collectives_ += real.collectives;
    difference_ = pair.in_collectives();
    if (!difference_) difference_ = pair.in_traffic();
  }
  has_unseen_sum_ = has_unseen_sum_ || simulated.script.has_unseen_sum;
  Found& unreduced = has_unseen_sum_ ? rounding_ : difference_;
  if (!difference_ && !rounding_) unreduced = pair.in_passes();
  if (!difference_ && !rounding_) {
    (job.sums_on_the_wire ? rounding_ : difference_) = pair.in_reductions();
  }
  if (!difference_ && !rounding_) unreduced = pair.in_state();
  if (rounding_ && simulated.ranks[0].summary.skipped != real.ranks[0].summary.skipped) {
    undecided_ =
        concat("step ", job.step, " overflowed on one side alone, as other rounding allows");
  }
}

void Comparison::part(int64_t step, const std::string& message) {
  if (is_over()) return;
  difference_ = {.step = step, .message = message};
  has_parted_ = true;
}

void Comparison::excuse(const std::string& reason) {
  if (reason.empty() || !std::exchange(has_parted_, false)) return;
  difference_.reset();
  undecided_ = reason;
}

}  // namespace shardsim::harness::validation
