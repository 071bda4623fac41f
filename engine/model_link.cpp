#include "engine/model_link.h"

#include <ATen/MemoryOverlap.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/nn/module.h>

#include <stdexcept>
#include <unordered_set>

#include "engine/resharding.h"
#include "engine/storage_lock.h"
#include "engine/tensor_elements.h"
#include "support/text.h"

namespace shardsim::engine {
namespace {

using torch::autograd::variable_list;

struct Declared {
  std::string name;
  at::Tensor tensor;
  int module = 0;
};

// Each tensor once, under its first name.
std::vector<Declared> declared_parameters(const torch::nn::Module& model) {
  std::vector<Declared> declared;
  std::unordered_set<const c10::TensorImpl*> seen;
  std::string previous_owner;
  int module = 0;
  for (const auto& item : model.named_parameters()) {
    if (!seen.insert(item.value().unsafeGetTensorImpl()).second) continue;
    std::string owner = item.key().substr(0, item.key().rfind('.') + 1);
    if (!declared.empty() && owner != previous_owner) ++module;
    previous_owner = std::move(owner);
    declared.push_back({item.key(), item.value(), module});
  }
  return declared;
}

c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

std::span<std::byte> bytes_of(const at::Tensor& contiguous) {
  return {static_cast<std::byte*>(contiguous.data_ptr()), contiguous.nbytes()};
}

void require_shardable(const std::string& name, const at::Tensor& tensor, const Device* device) {
  const at::Device place(device != nullptr ? device->name() : "cpu");
  if (!dtype_of(tensor) || tensor.device() != place || tensor.layout() != at::kStrided) {
    throw UnshardableError(concat("'", name, "' must be a dense fp32, bf16 or fp16 tensor on ",
                                  device != nullptr ? device->name() : "the CPU", ", found ",
                                  tensor.toString(),
                                  tensor.is_cpu() ? "" : " on " + tensor.device().str()));
  }
  if (is_locked(*storage_of(tensor))) {
    throw UnshardableError(concat(
        "'", name, "' uses the storage of a sharded parameter; clone it inside with_gathered"));
  }
}

// Parameters may be cut from one flat tensor. If they overlap, sharding would untie them.
void require_shardable(std::span<const Declared* const> fresh, const Device* device) {
  std::unordered_map<const c10::StorageImpl*, std::vector<const Declared*>> sharers;
  for (const Declared* each : fresh) {
    require_shardable(each->name, each->tensor, device);
    auto& others = sharers[storage_of(each->tensor)];
    for (const Declared* other : others) {
      if (at::get_overlap_status(each->tensor, other->tensor) != at::MemOverlapStatus::No) {
        throw UnshardableError(concat("'", other->name, "' and '", each->name,
                                      "' share memory; to tie them, register one tensor twice"));
      }
    }
    others.push_back(each);
  }
}

// Calls a function after a parameter's AccumulateGrad node, even if no gradient reached it.
class AfterAccumulation final : public torch::autograd::FunctionPostHook {
 public:
  explicit AfterAccumulation(std::function<void()> action) : action_(std::move(action)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    action_();
    return outputs;
  }

 private:
  std::function<void()> action_;
};

}  // namespace

struct ModelLink::Record {
  explicit Record(at::Tensor parameter) : tensor(std::move(parameter)) {}
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record() { abandon("the engine that held its shards is gone or has dropped it"); }

  void take_storage() {
    storage = tensor.storage();
    lock(*storage.unsafeGetStorageImpl(),
         concat("'", parameter.name,
                "' is sharded; read it inside Engine::with_gathered, or through ",
                "operators inside Engine::forward_backward or Engine::evaluate"));
  }

  void abandon(std::string_view because) {
    if (accumulator) std::exchange(accumulator, {})->del_post_hook(hook);
    if (storage) {
      lock(*storage.unsafeGetStorageImpl(),
           concat("'", parameter.name, "' has no values, because ", because,
                  "; copy it inside Engine::with_gathered before that"));
    }
  }

  at::Tensor tensor;
  c10::Storage storage;  // Set once the parameter is sharded.
  Parameter parameter;
  int module = 0;
  // The tensor holds this node only weakly.
  decltype(torch::autograd::impl::grad_accumulator(tensor)) accumulator;
  uintptr_t hook = 0;
};

ModelLink::ModelLink(std::shared_ptr<torch::nn::Module> model, const Context& context)
    : model_(std::move(model)), context_(context) {
  if (!model_) throw std::invalid_argument("the model is null");
}

ModelLink::~ModelLink() = default;

bool ModelLink::is_known(const at::Tensor& tensor) const {
  const int id = find(tensor);
  return id >= 0 && is_registered(id, tensor);
}

bool ModelLink::synchronise(Removed removed) {
  const std::vector<Declared> declared = declared_parameters(*model_);
  std::vector<const Declared*> unknown;
  for (const Declared& each : declared) {
    if (!is_known(each.tensor)) unknown.push_back(&each);
  }
  require_shardable(unknown, context_.device);
  adopt_buffers();

  std::vector<std::unique_ptr<Record>> records;
  std::vector<Record*> fresh;
  for (const auto& [name, tensor, module] : declared) {
    if (const int id = find(tensor); id >= 0) {
      records.push_back(std::move(records_[id]));
    } else {
      fresh.push_back(records.emplace_back(std::make_unique<Record>(tensor)).get());
    }
    Record& record = *records.back();
    const bool renamed = std::exchange(record.parameter.name, name) != name;
    if (renamed && record.storage) record.take_storage();
    record.module = module;
  }
  for (std::unique_ptr<Record>& record : records_) {
    if (!record || removed == Removed::drop) continue;
    record->module = records.empty() ? 0 : records.back()->module + 1;
    records.push_back(std::move(record));
  }
  // Until the lists are whole again they are empty, so that an error leaves nothing dangling.
  const std::vector<Parameter*> before = std::exchange(parameters_, {});
  ids_.clear();
  records_.swap(records);
  adopt(fresh);

  ids_by_module_.assign(records_.empty() ? 0 : records_.back()->module + 1, {});
  for (const auto& record : records_) {
    const int id = static_cast<int>(parameters_.size());
    parameters_.push_back(&record->parameter);
    ids_[record->storage.unsafeGetStorageImpl()] = id;
    ids_by_module_[record->module].push_back(id);
    set_trainable(id, record->tensor.requires_grad());
  }
  return parameters_ != before;
}

void ModelLink::reshape(int id, const Shape& shape) {
  Record& record = *records_[id];
  ids_.erase(record.storage.unsafeGetStorageImpl());
  record.abandon("this is a view from before it was resized");
  record.tensor.set_data(at::empty(shape, record.tensor.options()));
  record.parameter.shape = shape;
  record.take_storage();
  ids_[record.storage.unsafeGetStorageImpl()] = id;
}

void ModelLink::set_trainable(int id, bool trainable) {
  Record& record = *records_[id];
  record.tensor.set_requires_grad(trainable);
  record.parameter.trainable = trainable;
  if (!trainable) record.parameter.gradient = {};
  if (trainable && !record.accumulator) watch_gradient(record);
}

void ModelLink::adopt(std::span<Record* const> records) {
  const at::NoGradGuard no_grad;
  std::vector<NamedBytes> tensors;
  for (Record* record : records) {
    at::Tensor& tensor = record->tensor;
    // Each gets a storage to itself, so that releasing it takes nothing else away.
    if (!tensor.is_contiguous() || tensor.storage().use_count() > 1 ||
        tensor.storage().nbytes() != tensor.nbytes()) {
      tensor.set_data(tensor.clone(at::MemoryFormat::Contiguous));
    }
    tensors.push_back({record->parameter.name, bytes_of(tensor)});
  }
  broadcast(context_, tensors, 0, "initial values");

  for (Record* record : records) {
    Parameter& parameter = record->parameter;
    const ConstElements whole = elements_of(record->tensor);
    parameter.shape = record->tensor.sizes().vec();
    parameter.dtype = whole.dtype;
    parameter.layout = context_.layout_of(whole.numel);
    cut_shards(context_, parameter, whole);
    record->take_storage();
  }
}

void ModelLink::adopt_buffers() {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> before = std::exchange(buffers_, {});
  std::unordered_set<const c10::TensorImpl*> known;
  for (const at::Tensor& tensor : before) known.insert(tensor.unsafeGetTensorImpl());

  const auto buffers = model_->named_buffers();
  std::vector<NamedBytes> fresh;
  for (const auto& buffer : buffers) {
    const at::Tensor& tensor = buffer.value();
    if (!tensor.defined()) continue;
    if (!tensor.is_contiguous()) tensor.set_data(tensor.contiguous());
    buffers_.push_back(tensor);
    if (known.insert(tensor.unsafeGetTensorImpl()).second) {
      fresh.push_back({buffer.key(), bytes_of(tensor)});
    }
  }
  broadcast(context_, fresh, 0, "initial values");
}

std::vector<ModelBuffer> ModelLink::buffers() const {
  std::vector<ModelBuffer> found;
  for (const auto& buffer : model_->named_buffers()) {
    const at::Tensor& tensor = buffer.value();
    if (!tensor.defined()) continue;
    found.push_back({{buffer.key(), tensor.sizes().vec(), c10::toString(tensor.scalar_type())},
                     bytes_of(tensor)});
  }
  return found;
}

int ModelLink::find(const at::Tensor& tensor) const {
  const auto id = ids_.find(storage_of(tensor));
  return id == ids_.end() ? -1 : id->second;
}

bool ModelLink::is_registered(int id, const at::Tensor& tensor) const {
  return records_[id]->tensor.is_same(tensor);
}

std::span<const int> ModelLink::siblings(int id) const {
  return ids_by_module_[records_[id]->module];
}

void ModelLink::expose(int id) {
  unlock(*records_[id]->storage.unsafeGetStorageImpl(), parameters_[id]->whole.data());
}

void ModelLink::conceal(int id) {
  lock(*records_[id]->storage.unsafeGetStorageImpl());
}

void ModelLink::watch_gradient(Record& record) {
  // Either may be left from before, and be for another shape.
  record.tensor.mutable_grad().reset();
  torch::autograd::impl::get_autograd_meta(record.tensor)->grad_accumulator_.reset();
  record.accumulator = torch::autograd::impl::grad_accumulator(record.tensor);
  record.hook =
      record.accumulator->add_post_hook(std::make_unique<AfterAccumulation>([this, &record] {
        if (gradient_handler_ == nullptr) {
          throw std::logic_error(
              "do not call backward yourself; return the loss to Engine::forward_backward");
        }
        const at::Tensor gradient = std::exchange(record.tensor.mutable_grad(), {});
        Reducer::Gradient handed;
        if (gradient.defined()) {
          auto dense = std::make_shared<const at::Tensor>(
              gradient.is_sparse() ? gradient.to_dense() : gradient.contiguous());
          handed = {elements_of(*dense), dense};
        }
        (*gradient_handler_)(record.parameter, std::move(handed));
      }));
}

void ModelLink::backward(const at::Tensor& loss, double scale, const GradientHandler& handler) {
  for (const auto& record : records_) {
    if (record->tensor.requires_grad() != record->parameter.trainable) {
      throw std::logic_error(
          concat("'", record->parameter.name,
                 "' was frozen or unfrozen inside a step; do that between steps"));
    }
  }
  if (!loss.requires_grad()) return;
  // Autograd's worker threads would have neither this rank's interception nor its turn to run.
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&, threaded = state.get_multithreading_enabled()] {
    state.set_multithreading_enabled(threaded);
    gradient_handler_ = nullptr;
  });
  state.set_multithreading_enabled(false);
  gradient_handler_ = &handler;
  torch::autograd::backward({loss}, {at::full_like(loss, scale)});
}

}  // namespace shardsim::engine
