#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <stdexcept>

#include "engine/engine_impl.h"
#include "engine/resharding.h"
#include "engine/tensor_elements.h"
#include "support/text.h"

namespace shardsim {
namespace {

using engine::Coordinator;
using engine::Parameter;

void call_in_scope(Coordinator& coordinator, const std::function<void()>& function) {
  const engine::Interception interception(coordinator);
  const c10::NoGradGuard without_gradients;
  function();
}

}  // namespace

void Engine::with_gathered(const std::vector<at::Tensor>& parameters,
                           const std::function<void()>& read) {
  std::vector<int> ids = impl_->find(parameters);
  std::erase(ids, -1);  // Any other tensor is whole already.
  impl_->collectively([&] {
    impl_->coordinator.open_scope(std::move(ids), Coordinator::Scope::read);
    call_in_scope(impl_->coordinator, read);
    impl_->coordinator.close_scope();
  });
}

at::Tensor Engine::master_weights(const at::Tensor& parameter) {
  const int id = impl_->find_parameters("master_weights", {parameter})[0];
  at::Tensor copy;
  impl_->collectively([&] {
    const Parameter& record = *impl_->link.parameters()[id];
    const engine::Array whole = gather_array(impl_->context, record, record.shards.exact_weight());
    copy = at::empty(record.shape, parameter.options().dtype(at::kFloat));
    impl_->context.kernels.copy({{{whole.elements().slice(0, copy.numel()), elements_of(copy)}}});
  });
  return copy;
}

void Engine::edit(const std::vector<at::Tensor>& parameters, const std::function<void()>& write,
                  int source_rank) {
  Impl& self = *impl_;
  self.require_between_steps("edit");
  if (!self.context.communicator.world().contains(source_rank)) {
    throw std::invalid_argument(concat("the source of an edit must be a rank from 0 to ",
                                       self.context.ranks() - 1, ", found ", source_rank));
  }
  std::vector<int> ids = self.find_parameters("edit", parameters);
  self.collectively([&] {
    const std::vector<Parameter*> edited =
        self.coordinator.open_scope(std::move(ids), Coordinator::Scope::edit);
    call_in_scope(self.coordinator, write);
    std::vector<engine::NamedBytes> values;
    values.reserve(edited.size());
    for (const Parameter* each : edited) {
      values.push_back({each->name, each->whole.elements().bytes()});
    }
    broadcast(self.context, values, source_rank, "edited values");
    for (Parameter* each : edited) cut_shards(self.context, *each, each->whole.elements());
    self.coordinator.close_scope();
  });
}

void Engine::resize(const at::Tensor& parameter, int64_t rows, const at::Tensor& added_rows) {
  Impl& self = *impl_;
  self.require_between_steps("resize");
  const int id = self.find_parameters("resize", {parameter})[0];
  Parameter& record = *self.link.parameters()[id];
  Shape shape = record.shape;
  if (!shape.empty()) shape[0] = rows;
  if (shape.empty() || !checked_numel(shape)) {
    throw std::invalid_argument(concat("'", record.name, "' is ", format_shape(record.shape),
                                       ", and cannot have ", rows, " rows"));
  }
  Shape added_shape = shape;
  added_shape[0] = std::max<int64_t>(rows - record.shape[0], 0);
  if (added_rows.defined() && added_rows.sizes() != added_shape) {
    throw std::invalid_argument(concat("the rows added to '", record.name, "' must be ",
                                       format_shape(added_shape), ", found ",
                                       format_shape(added_rows.sizes())));
  }
  const at::Tensor added = at::empty(added_shape, parameter.options()).zero_();
  if (added_rows.defined()) added.copy_(added_rows.detach());

  self.collectively([&] {
    broadcast(self.context, {{{record.name, elements_of(added).bytes()}}}, 0, "added rows");
    self.coordinator.invalidate(id);
    change_length(self.context, record, numel_of(shape), elements_of(added));
    self.link.reshape(id, shape);
    self.coordinator.start_afresh();
  });
}

void Engine::synchronise() {
  impl_->require_between_steps("synchronise");
  impl_->collectively([&] { impl_->coordinator.synchronise(); });
}

}  // namespace shardsim
