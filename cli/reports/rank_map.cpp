#include <algorithm>
#include <set>

#include "cli/reports/pictures.h"

namespace shardsim::cli {
namespace {

constexpr int margin = 120;  // For the rows' labels.
constexpr int gap = 6;

// Nodes are boxes of cells, in rows of a round number.
struct Grid {
  explicit Grid(const Topology& topology)
      : nodes(topology.node_of(topology.ranks - 1) + 1),
        node_size(std::min(topology.ranks_per_node, topology.ranks)),
        cell(topology.ranks <= 128    ? 22
             : topology.ranks <= 4096 ? 10
                                      : 5),
        columns(std::min(node_size, node_size > 64 ? 32
                                    : cell == 22   ? 8
                                                   : 4)),
        box_width(columns * cell),
        box_height((node_size + columns - 1) / columns * cell),
        per_row(static_cast<int>(
            std::bit_floor(static_cast<unsigned>((picture_width - margin) / (box_width + gap))))) {}

  int x_of(int node) const { return margin + node % per_row * (box_width + gap); }
  int y_of(int node) const { return gap + node / per_row * (box_height + gap); }

  int nodes;
  int node_size;
  int cell;
  int columns;
  int box_width;
  int box_height;
  int per_row;
};

std::string node_box(const Grid& grid, const Topology& topology, int node,
                     std::span<const int> culprits, std::span<const int> real) {
  const int first = node * grid.node_size;
  const int count = std::min(grid.node_size, topology.ranks - first);
  std::map<std::string_view, std::string> cells_by_style;
  std::string numbers;
  for (int i = 0; i < count; ++i) {
    const bool is_real = real.empty() || std::ranges::binary_search(real, first + i);
    const char* style = std::ranges::binary_search(culprits, first + i) ? "culprit"
                        : is_real                                       ? "rank"
                                                                        : "stand-in";
    const int x = grid.x_of(node) + i % grid.columns * grid.cell;
    const int y = grid.y_of(node) + i / grid.columns * grid.cell;
    const int side = grid.cell - 1;
    cells_by_style[style] += concat("M", x, " ", y, "h", side, "v", side, "h-", side, "z");
    if (grid.cell > 20) numbers += label(x + side / 2.0, y + 15, "middle", concat(first + i));
  }
  std::string box = concat("<g class='node'><title>node ", node, ": ranks ", first, "-",
                           first + count - 1, "</title>");
  if (cells_by_style.contains("culprit")) {
    box += rectangle("marked", grid.x_of(node) - 2, grid.y_of(node) - 2, grid.box_width + 3,
                     grid.box_height + 3);
  }
  for (const auto& [style, cells] : cells_by_style)
    box += concat("<path class='", style, "' d='", cells, "'/>");
  return box + numbers + "</g>\n";
}

}  // namespace

std::string rank_map(const Topology& topology, std::span<const int> culprits,
                     std::span<const int> real) {
  const Grid grid(topology);
  std::string body;
  for (int node = 0, last_label_y = -100; node < grid.nodes; ++node) {
    if (grid.y_of(node) >= last_label_y + 14) {
      last_label_y = grid.y_of(node);
      body += label(margin - 10, last_label_y + std::min(grid.box_height, 22) / 2.0 + 4, "end",
                    concat("from rank ", node * grid.node_size));
    }
    body += node_box(grid, topology, node, culprits, real);
  }
  std::set<int> nodes;
  for (const int rank : culprits) nodes.insert(topology.node_of(rank));
  std::string caption = concat(count_of(topology.ranks, "rank"), " on ",
                               count_of(grid.nodes, "node"), "; each box is a node. ");
  if (!culprits.empty()) {
    caption += swatch("culprit", concat(format_ranks(culprits), ", on ",
                                        nodes.size() == 1 ? concat("node ", *nodes.begin())
                                                          : count_of(std::ssize(nodes), "node")));
  }
  if (!real.empty()) caption += swatch("rank", "really ran") + swatch("stand-in", "a stand-in");
  return figure("Ranks", grid.y_of(grid.nodes - 1) + grid.box_height + 2 * gap, body, caption);
}

}  // namespace shardsim::cli
