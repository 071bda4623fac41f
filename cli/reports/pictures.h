// The figures of the HTML page. Each is a piece of markup, which is empty if there is nothing to
// show. page.cpp has their style.
#pragma once

#include <span>
#include <string>

#include "engine/layout.h"
#include "harness/report.h"
#include "support/text.h"

namespace shardsim::cli {

inline constexpr int picture_width = 900;

// `body` is SVG, and `caption` is markup too.
inline std::string figure(std::string_view title, double height, const std::string& body,
                          const std::string& caption) {
  return concat("<h3>", title, "</h3>\n<figure><svg role='img' aria-label='", title,
                "' viewBox='0 0 ", picture_width, " ", height, "'>\n", body, "</svg>\n<figcaption>",
                caption, "</figcaption></figure>\n");
}

inline std::string rectangle(std::string_view style, double x, double y, double width,
                             double height) {
  return concat("<rect class='", style, "' x='", x, "' y='", y, "' width='", width, "' height='",
                height, "'/>");
}

// The anchor is "start", "middle" or "end".
inline std::string label(double x, double y, std::string_view anchor, const std::string& text) {
  return concat("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>", text, "</text>\n");
}

// For a caption.
inline std::string swatch(std::string_view style, std::string_view meaning) {
  return concat("<span class='key'><i class='", style, "'></i>", meaning, "</span> ");
}

// The lists of ranks are sorted. `real` is empty if all were.
std::string rank_map(const Topology& topology, std::span<const int> culprits,
                     std::span<const int> real);
std::string shard_picture(const std::string& name, const Shape& shape, const engine::Layout& layout,
                          std::span<const int> culprits);

std::string loss_chart(std::span<const harness::Step> steps);
std::string memory_chart(std::span<const harness::OperationLog> operations);

}  // namespace shardsim::cli
