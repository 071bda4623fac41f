#include "harness/targets/python/script_stretch.h"

#include "harness/targets/python/messages.h"

namespace shardsim::harness::python {

void Stretch::hear(const Message& message) {
  const std::string& action = message.action();
  const Json& fields = message.fields;
  if (action == "done") {
    pause = fields;
  } else if (action == "loss") {
    losses.push_back(number_in(fields.at("value")));
    losses_are_divided = fields.at("is_divided");
  } else if (action == "gradient") {
    const size_t index = fields.at("micro_batch");
    gradients.resize(std::max(gradients.size(), index + 1));
    accumulate(gradients[index][message.text("name")], message.floats());
  } else if (action == "edited") {
    edits[message.text("name")].insert(fields.at("edit").get<int>());
  } else if (action == "use_after_edit") {
    uses_after_edits.push_back(message);
  } else if (action == "plain_step") {
    took_plain_step = true;
  } else if (action == "lost_write") {
    lost_writes.insert(message.text("place"));
  } else if (action == "edited_gradients") {
    edited_gradients = true;
  } else if (action == "asked") {
    asked_for_zero3 = true;
  } else if (action == "saved") {
    saved = true;
  } else if (action == "engine") {
    engines.push_back(fields);
  } else if (action == "file") {
    ++files;
    if (!empty_save && !fields.at("lost").empty()) {
      empty_save = {message.text("name"), message.text("stack"), fields["lost"]};
    }
  } else if (action == "accommodation") {
    accommodations.push_back(message.text("text"));
  } else {
    throw std::invalid_argument("a Python rank sent the unknown message '" + action + "'");
  }
}

}  // namespace shardsim::harness::python
