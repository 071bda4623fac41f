#include <algorithm>
#include <set>

#include "cli/reports/markup.h"
#include "cli/reports/pictures.h"

namespace shardsim::cli {
namespace {

constexpr double name_width = 120;
constexpr double bar_width = picture_width - name_width - 10;
constexpr double row_height = 62;

// The padded parameter, cut in equal parts.
struct Cut {
  std::string name;
  std::string holder;  // What the parts are counted in.
  int parts = 1;
  int64_t part_numel = 0;
  std::set<int> blamed;
};

std::string bar(const Cut& cut, int64_t numel, double y) {
  const int64_t padded = cut.part_numel * cut.parts;
  // Neither may be too thin to see.
  double real =
      padded == 0 ? 0 : bar_width * static_cast<double>(numel) / static_cast<double>(padded);
  if (numel < padded) real = std::clamp(real, 2.0, bar_width - 2);
  const double part = bar_width / cut.parts;
  std::string body = label(name_width - 10, y + 18, "end", cut.name) +
                     rectangle("padding", name_width, y, bar_width, 26) +
                     rectangle("values", name_width, y, real, 26);
  for (int i = 0; i < cut.parts; ++i) {
    if (i > 0 && part >= 4) body += rectangle("divider", name_width + i * part - 0.5, y, 1, 26);
    const bool is_named = part >= 22 || i % std::max(1, cut.parts / 8) == 0;
    if (is_named) body += label(name_width + (i + 0.5) * part, y + 48, "middle", concat(i));
  }
  for (const int i : cut.blamed)
    body += rectangle("culprit", name_width + i * part, y + 28, std::max(part, 2.0), 6);
  return body + "\n";
}

// A row for the full parts, for the one that is not, and for the empty ones.
std::string rows(const Cut& cut, int64_t numel) {
  std::string text;
  for (int first = 0; first < cut.parts;) {
    const int64_t held = std::clamp<int64_t>(numel - first * cut.part_numel, 0, cut.part_numel);
    const int end = held == 0               ? cut.parts
                    : held < cut.part_numel ? first + 1
                                            : static_cast<int>(numel / cut.part_numel);
    text += concat("<tr><td>", cut.name, "</td><td>", cut.holder,
                   end - first > 1 ? concat("s ", first, "-", end - 1) : concat(" ", first),
                   "</td><td>", format_count(held), "</td><td>",
                   format_count(cut.part_numel - held), "</td></tr>\n");
    first = end;
  }
  return text;
}

}  // namespace

std::string shard_picture(const std::string& name, const Shape& shape, const engine::Layout& layout,
                          std::span<const int> culprits) {
  std::vector<Cut> cuts{{"primary", "rank", layout.ranks, layout.shard_numel()}};
  if (layout.hpz > 1)
    cuts.push_back(
        {"secondary", "in each hpZ group, member", layout.hpz, layout.secondary_numel()});
  std::string body;
  std::string table;
  double y = 4;
  for (Cut& cut : cuts) {
    for (const int rank : culprits) cut.blamed.insert(rank % cut.parts);
    body += bar(cut, layout.numel, y);
    table += rows(cut, layout.numel);
    y += row_height;
  }
  const std::string caption =
      concat("<code>", escaped(name), "</code> ", format_shape(shape), ": ",
             swatch("values", count_of(layout.numel, "element")),
             swatch("padding", concat(layout.padding_numel(), " of padding")),
             swatch("culprit", "a culprit's shard"),
             layout.hpz > 1 ? "" : "Without hpZ there are no secondary shards.");
  return figure("Shards", y, body, caption) +
         "<table class='shards'><tr><th>Shard</th><th>Held by</th><th>Elements in "
         "each</th><th>Padding in each</th></tr>\n" +
         table + "</table>\n";
}

}  // namespace shardsim::cli
