#include "scenarios/models/model.h"

#include <ATen/Parallel.h>
#include <ATen/ops/flatten_dense_tensors.h>
#include <sys/mman.h>
#include <torch/nn/module.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "engine/tensor_elements.h"
#include "scenarios/models/losses.h"
#include "support/text.h"

namespace shardsim::models {
namespace {

// Makes the modules that a dotted name passes through.
class ModuleTree {
 public:
  explicit ModuleTree(std::shared_ptr<torch::nn::Module> root) : modules_{{"", std::move(root)}} {}

  void add(const ParameterSpec& spec, const at::Tensor& tensor) {
    add(spec.name, tensor, spec.trainable);
  }

  // Last, so that each parameter's own name is still the first that a walk of the tree meets.
  void add_aliases(std::span<const ParameterSpec> specs, std::span<const at::Tensor> tensors) {
    for (size_t i = 0; i < specs.size(); ++i) {
      for (const std::string& alias : specs[i].aliases) add(alias, tensors[i], specs[i].trainable);
    }
  }

 private:
  void add(const std::string& name, const at::Tensor& tensor, bool trainable) {
    const size_t dot = name.rfind('.');
    module_at(name.substr(0, dot)).register_parameter(name.substr(dot + 1), tensor, trainable);
  }

  torch::nn::Module& module_at(const std::string& path) {
    std::shared_ptr<torch::nn::Module>& module = modules_[path];
    if (!module) {
      const size_t dot = path.rfind('.');
      module = module_at(dot == std::string::npos ? "" : path.substr(0, dot))
                   .register_module(path.substr(dot + 1), std::make_shared<torch::nn::Module>());
    }
    return *module;
  }

  std::map<std::string, std::shared_ptr<torch::nn::Module>> modules_;
};

}  // namespace

Model build_model(const ModelSpec& spec, const Weights* weights, at::Device device) {
  Model model = empty_model(device);
  grow_model(model, spec, weights, [] {});
  return model;
}

Model empty_model(at::Device device) {
  return {.module = std::make_shared<torch::nn::Module>(), .device = device};
}

void grow_model(Model& model, const ModelSpec& spec, const Weights* weights,
                const std::function<void()>& shard) {
  const std::vector<ParameterSpec>& declared = parameters_of(spec);
  const int64_t largest = std::ranges::max_element(declared, {}, &ParameterSpec::numel)->numel();
  ModuleTree tree(model.module);
  int64_t whole_numel = 0;
  for (size_t i = 0; i < declared.size(); ++i) {
    if (whole_numel + declared[i].numel() > largest) {
      shard();
      whole_numel = 0;
    }
    whole_numel += declared[i].numel();
    model.parameters.push_back(make_tensor(declared[i].shape, declared[i].dtype,
                                           weights != nullptr ? &(*weights)[i] : nullptr,
                                           model.device));
    tree.add(declared[i], model.parameters.back());
  }
  tree.add_aliases(declared, model.parameters);
  shard();
}

void flatten_parameters(const Model& model) {
  const at::NoGradGuard no_grad;
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const at::Tensor& each : model.parameters) by_type[each.scalar_type()].push_back(each);
  for (const auto& [type, parameters] : by_type) {
    const at::Tensor flat = at::flatten_dense_tensors(parameters).clone();
    for (int64_t offset = 0; const at::Tensor& each : parameters) {
      const at::Tensor part = flat.narrow(0, offset, each.numel());
      const at::Tensor view =
          each.dim() == 2 ? part.view({each.size(1), each.size(0)}).t() : part.view(each.sizes());
      each.set_data(view.copy_(each));
      offset += each.numel();
    }
  }
}

void rebuild_modules(Model& model, const ModelSpec& spec, std::vector<at::Tensor> parameters) {
  for (const std::string& name : model.module->named_children().keys()) {
    model.module->unregister_module(name);
  }
  if (model.buffers) model.module->register_module(buffers_module, model.buffers);
  model.parameters = std::move(parameters);
  const std::vector<ParameterSpec>& declared = parameters_of(spec);
  ModuleTree tree(model.module);
  for (size_t i = 0; i < declared.size(); ++i) tree.add(declared[i], model.parameters[i]);
  tree.add_aliases(declared, model.parameters);
}

at::Tensor make_tensor(const Shape& shape, DType dtype, const std::vector<float>* values,
                       at::Device device) {
  const at::Tensor tensor = at::empty(shape, scalar_type_of(dtype));
  if (values == nullptr) return moved_to(device, tensor.fill_(std::nanf("")));
  convert(*values, elements_of(tensor));
  return moved_to(device, tensor);
}

at::Tensor loss_of(const ModelSpec& spec, const Model& model, const Batch& batch, bool recompute) {
  const ForwardPass pass{model.parameters, model.device, batch, recompute,
                         model.device.is_cpu() && !model.stock_operators};
  return std::visit([&](const auto& kind) { return loss_of(kind, pass); }, spec);
}

void compute_on_this_thread_only() {
  static std::once_flag once;
  std::call_once(once, [] {
    at::set_num_threads(1);
    // LLVM's OpenMP has now made this, and would leave it behind if the process were killed.
    shm_unlink(concat("/__KMP_REGISTERED_LIB_", getpid(), "_", getuid()).c_str());
  });
  at::internal::lazy_init_num_threads();
}

}  // namespace shardsim::models
