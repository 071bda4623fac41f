#include "planning/hazards.h"

#include <algorithm>
#include <functional>
#include <iomanip>
#include <set>

#include "scenarios/models/lora_spec.h"
#include "support/formats/document.h"
#include "support/text.h"

namespace shardsim::planning {
namespace {

using engine::Layout;

struct Candidate {
  const models::ParameterSpec& spec;
  Layout layout;
  bool gets_gradient = false;
};

using Condition = std::function<bool(const Candidate&)>;

// Without its padding, the blocks seem shorter. The kernel takes the block of each run of 8
// elements from the first of them, so it goes wrong once the shortfalls add up to 8.
bool is_dequantized_wrongly(const engine::Layout& layout) {
  if (layout.padding_numel() == 0 || has_odd_shards(layout)) return false;
  constexpr int64_t longest_block = 8000;
  const int64_t least_blocks =
      layout.ranks * ((layout.shard_numel() + longest_block - 1) / longest_block);
  return least_blocks * ((layout.padding_numel() + least_blocks - 1) / least_blocks) >= 8;
}

class Survey {
 public:
  Survey(const FullSizeJob& job, const Estimate& estimate, std::filesystem::path regressions)
      : job_(job), regressions_(std::move(regressions)) {
    for (const models::ParameterSpec& spec : job.model.parameters()) {
      candidates_.push_back(
          {spec, job.layout_of(spec.numel()), estimate.gets_gradient[candidates_.size()]});
    }
  }

  std::vector<Hazard> hazards() && {
    look_at_groups();
    look_at_shards();
    look_for_bugs_of_shape();
    if (job_.quantizes_weights()) look_for_bugs_of_qwz();
    look_for_bugs_of_training();
    if (job_.model.spec.lora) look_for_bugs_of_lora();
    return std::move(hazards_);
  }

 private:
  void look_at_groups() {
    const int hpz = job_.config().zero.hpz;
    if (job_.stated_hpz < job_.dp() && job_.stated_hpz != hpz) {
      hazards_.push_back(
          {"hpz_does_not_divide", concat("DeepSpeed refuses an hpZ of ", job_.stated_hpz,
                                         ", which does not divide dp ", job_.dp())});
    }
    int spanning = 0;
    for (int first = 0; first < job_.dp(); first += hpz) {
      if (job_.topology.node_of(first) != job_.topology.node_of(first + hpz - 1)) ++spanning;
    }
    if (spanning == 0) return;
    hazards_.push_back(
        {"hpz_spans_nodes",
         concat("hpZ groups of ", hpz, " ranks span nodes of ", job_.topology.ranks_per_node, " (",
                spanning, " of ", job_.dp() / hpz,
                " do), so gathers of secondary shards cross the network")});
  }

  void look_at_shards() {
    add("empty_shards", "some ranks hold an empty shard, with only padding",
        [](const Candidate& it) { return it.layout.empty_shards() > 0; });
    add("empty_secondary_shards", "some ranks of each hpZ group hold an empty secondary shard",
        [](const Candidate& it) { return it.layout.empty_secondary_shards() > 0; });
    int64_t padding = 0;
    for (const Candidate& it : candidates_) padding += it.layout.padding_numel();
    const double percent = 100 * static_cast<double>(padding) /
                           static_cast<double>(std::max<int64_t>(job_.model.numel(), 1));
    add("padding",
        concat("padding adds over 5% to these, and ", std::fixed,
               std::setprecision(percent < 0.1 ? 4 : 1), percent, "% (", format_count(padding),
               " elements) to the model's shards and traffic"),
        [](const Candidate& it) { return 20 * it.layout.padding_numel() > it.layout.numel; });
  }

  void look_for_bugs_of_shape() {
    add_bug("hpz_small_parameter",
            "IndexError at the start, because a secondary shard begins past the parameter's end",
            [](const Candidate& it) { return has_secondary_shard_past_the_end(it.layout); });
    add_bug("scalar_parameter", "an error at the start, when a scalar is broadcast",
            [](const Candidate& it) { return it.spec.shape.empty(); });
    add_bug("empty_parameter_beside_another",
            "an error when a parameter without elements is gathered",
            [](const Candidate& it) { return it.layout.numel == 0; });
    add_bug(
        "frozen_secondary_shard_after_load",
        "after a load, the secondary shards of a frozen parameter silently keep their old values",
        [](const Candidate& it) { return it.layout.hpz > 1 && !it.spec.trainable; });
  }

  void look_for_bugs_of_qwz() {
    const auto is_padded = [](const Candidate& it) { return it.layout.padding_numel() > 0; };
    add_bug("quantized_odd_size",
            "qwZ asserts if the shards that it gathers together are no multiple of 8 elements",
            [](const Candidate& it) { return has_odd_shards(it.layout); });
    add_bug("quantized_secondary_padding",
            "unwritten padding silently sets the scale of qwZ's blocks", is_padded);
    add_bug("quantized_uneven_shards",
            "gathered alone, a padded parameter is dequantized in the wrong blocks",
            [](const Candidate& it) { return is_dequantized_wrongly(it.layout); });
    for (const DType dtype : {DType::f32, DType::bf16}) {
      add_bug(dtype == DType::f32 ? "quantized_fp32_weights" : "quantized_bf16_bits",
              concat("qwZ silently reads ", name_of(dtype), " weights as fp16"),
              [&](const Candidate& it) { return it.spec.dtype == dtype; });
    }
  }

  void look_for_bugs_of_training() {
    const std::set<std::string> experts(job_.model.experts.begin(), job_.model.experts.end());
    add_bug(
        "unused_parameter",
        "in a step that no rank uses an expert, its last gradient is silently applied again",
        [&](const Candidate& it) { return it.gets_gradient && experts.contains(it.spec.name); });
    add_bug("loss_scale_growth", "each step on which the loss scale grows is silently half as long",
            [&](const Candidate& it) {
              return it.gets_gradient && job_.config().precision.loss_scale.dynamic;
            });
    add_bug("bucket_of_no_elements", "a reduce_bucket_size of 0 is divided by",
            [&](const Candidate& it) {
              return it.gets_gradient && job_.config().zero.reduce_bucket_numel == 0;
            });
  }

  void look_for_bugs_of_lora() {
    const auto is_copy = [](const Candidate& it) {
      return it.spec.name.find(models::copy_infix) != std::string::npos;
    };
    add_bug("lora_modules_to_save",
            "AttributeError in the first forward pass through a module to save", is_copy);
    if (!job_.training.sharded_init.value_or(true)) return;
    const auto trains_narrow = [](const Candidate& it) {
      return it.spec.trainable && it.spec.dtype != DType::f32;
    };
    add_bug("rebuilt_head",
            "under zero.Init, an error if 16-bit parameters train beside fp32 adapters",
            trains_narrow);
    if (job_.training.dtype != DType::f16 || std::ranges::any_of(candidates_, trains_narrow))
      return;
    add_bug("fp32_adapters_in_fp16",
            "under zero.Init, fp32 adapters silently train without the loss scale",
            [](const Candidate& it) { return it.spec.trainable; });
  }

  // Null if no parameter meets the condition.
  Hazard* add(std::string kind, std::string message, const Condition& condition) {
    Hazard hazard{std::move(kind), std::move(message)};
    for (const Candidate& it : candidates_) {
      if (condition(it)) hazard.parameters.push_back(it.spec.name);
    }
    return hazard.parameters.empty() ? nullptr : &hazards_.emplace_back(std::move(hazard));
  }

  void add_bug(const std::string& regression, const std::string& effect,
               const Condition& condition) {
    Hazard* hazard = add("deepspeed_bug", "", condition);
    if (hazard == nullptr) return;
    const std::string file = regression + ".yaml";
    std::vector<std::string> passing;
    for (const auto& [releases, cause, needs] :
         scenarios::parse_scenario(formats::read_document(regressions_ / file)).records) {
      std::ranges::copy(releases, std::back_inserter(cause.empty() ? passing : hazard->releases));
    }
    hazard->regression = "regressions/" + file;
    hazard->message =
        concat("on DeepSpeed ", join(hazard->releases),
               passing.empty() ? "" : " (not on " + join(passing) + ")", ": ", effect);
  }

  const FullSizeJob& job_;
  std::filesystem::path regressions_;
  std::vector<Candidate> candidates_;
  std::vector<Hazard> hazards_;
};

}  // namespace

std::string Hazard::describe_parameters() const {
  if (parameters.size() <= 2) return join(parameters);
  std::set<std::string> seen;
  std::vector<std::string> roles;
  for (const std::string& name : parameters) {
    if (std::string role = role_of(name); seen.insert(role).second)
      roles.push_back(std::move(role));
  }
  return concat(count_of(std::ssize(parameters), "tensor"), ": ", format_names(roles));
}

std::vector<Hazard> find_hazards(const FullSizeJob& job, const Estimate& estimate,
                                 const std::filesystem::path& regressions) {
  return Survey(job, estimate, regressions).hazards();
}

}  // namespace shardsim::planning
