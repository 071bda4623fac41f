#include "property_tests/guide.h"

#include "property_tests/script_case.h"
#include "support/formats/document.h"
#include "support/formats/file.h"
#include "support/text.h"

namespace shardsim::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t failures_to_confirm = 2;
constexpr int max_proposals = 50;
// A case with this risk is run half the time. None is ruled out, since a bug may hide another.
constexpr double halving_risk = 0.04;
constexpr double scenario_share = 0.15;
constexpr double mutation_share = 0.5;
// The needs of a bug are known well enough by then.
constexpr size_t max_history = 20'000;

}  // namespace

bool Guide::Region::contains(const FeatureSet& features) const {
  return std::ranges::includes(features, needs) && stage_in(features) == stage;
}

Guide::Guide(GuideOptions options) : options_(std::move(options)) {
  if (!options_.corpus || !std::filesystem::exists(*options_.corpus)) return;
  const std::filesystem::directory_iterator entries(*options_.corpus);
  for (const auto& file : std::set<std::filesystem::path>(begin(entries), end(entries))) {
    if (file.extension() != ".yaml") continue;
    Json script = formats::to_json(formats::read_document(file));
    if (!is_script_case(script)) throw formats::InputError({file}, "is no case of a corpus");
    if (script["framework"] == options_.framework) stored_.push_back(std::move(script));
  }
}

Json Guide::draw(int64_t index) {
  if (index < std::ssize(stored_)) return stored_[index];
  Random random = Random(options_.seed).fork(index);
  Json proposal = propose(random);
  for (int tries = 1; tries < max_proposals; ++tries) {
    if (random.uniform() < halving_risk / (halving_risk + risk_of(features_of(proposal)))) break;
    proposal = propose(random);
  }
  return proposal;
}

void Guide::learn(const Json& document, const Trial& trial) {
  if (!options_.learns) return;
  const FeatureSet features = features_of(document);
  if (history_.size() < max_history) history_.push_back(features);
  for (auto& [key, region] : regions_) region.cases += region.contains(features) ? 1 : 0;
  if (trial.verdict == harness::Verdict::fail) note_failure(trial.symptom(), features);
  // Mutations of a case that fails would mostly fail so again.
  if (trial.verdict != harness::Verdict::pass || !is_script_case(document)) return;
  const size_t before = branches_.size();
  branches_.insert(trial.branches.begin(), trial.branches.end());
  if (branches_.size() > before) keep(document);
}

Json Guide::propose(Random& random) const {
  const bool has_scenarios = options_.framework == "deepspeed";
  if (options_.config || (has_scenarios && random.uniform() < scenario_share))
    return generate_case(random.next(), 0, {.for_deepspeed = true, .config = options_.config});
  if (corpus_.empty() || random.uniform() >= mutation_share)
    return generate_script_case(random.next(), options_.framework);
  // Later ones have reached rarer branches.
  const int64_t size = std::ssize(corpus_);
  const int64_t first = random.below(size);
  const Json& parent = corpus_[std::max(first, random.below(size))];
  return mutate_script_case(random.next(), parent);
}

double Guide::risk_of(const FeatureSet& features) const {
  double risk = 0;
  for (const auto& [key, region] : regions_) {
    const bool is_confirmed = region.is_established || region.failures >= failures_to_confirm;
    if (is_confirmed && region.contains(features))
      risk += static_cast<double>(region.failures) / static_cast<double>(region.cases + 1);
  }
  return risk;
}

void Guide::note_failure(const std::string& symptom, const FeatureSet& features) {
  const FeatureSet stage = stage_in(features);
  Region& region = regions_.try_emplace({symptom, stage}, Region{stage, features}).first->second;
  FeatureSet needs = common_to(region.needs, features);
  const auto cause = std::ranges::find_if(
      options_.established, [&](const Cause& it) { return it.explains(symptom, features); });
  if (cause != options_.established.end()) {
    needs = common_to(needs, cause->needs);
    region.is_established = true;
  }
  if (++region.failures > 1 && needs == region.needs) return;
  region.needs = std::move(needs);
  region.cases =
      std::ranges::count_if(history_, [&](const FeatureSet& it) { return region.contains(it); });
}

void Guide::keep(const Json& script) {
  corpus_.push_back(script);
  if (!options_.corpus || std::ranges::count(stored_, script) > 0) return;
  const std::string text = formats::format_yaml(script);
  formats::write_text(*options_.corpus / concat(std::hex, Random(0).fork(text).next(), ".yaml"),
                      text);
}

}  // namespace shardsim::fuzz
