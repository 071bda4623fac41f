#include "models/model.h"

#include <ATen/Parallel.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "models/losses.h"

namespace shardsim::models {
namespace {

// Makes the modules that a dotted name passes through.
class ModuleTree {
 public:
  void add(const std::string& name, const at::Tensor& parameter) {
    const size_t dot = name.rfind('.');
    module_at(name.substr(0, dot))
        .register_parameter(name.substr(dot + 1), parameter, parameter.requires_grad());
  }

  std::shared_ptr<torch::nn::Module> root() const { return modules_.at(""); }

 private:
  torch::nn::Module& module_at(const std::string& path) {
    std::shared_ptr<torch::nn::Module>& module = modules_[path];
    if (!module) {
      const size_t dot = path.rfind('.');
      module = module_at(dot == std::string::npos ? "" : path.substr(0, dot))
                   .register_module(path.substr(dot + 1), std::make_shared<torch::nn::Module>());
    }
    return *module;
  }

  std::map<std::string, std::shared_ptr<torch::nn::Module>> modules_{
      {"", std::make_shared<torch::nn::Module>()}};
};

}  // namespace

Model build_model(const ModelSpec& spec, const Weights* weights) {
  const std::vector<ParameterSpec>& declared = parameters_of(spec);
  Model model;
  ModuleTree tree;
  for (size_t i = 0; i < declared.size(); ++i) {
    const at::Tensor& tensor = model.parameters.emplace_back(at::empty(declared[i].shape));
    const std::span values(tensor.data_ptr<float>(), tensor.numel());
    if (weights != nullptr) {
      std::ranges::copy((*weights)[i], values.begin());
    } else {
      std::ranges::fill(values, std::nanf(""));
    }
    tensor.set_requires_grad(declared[i].trainable);
    tree.add(declared[i].name, tensor);
  }
  // Last, so that each parameter's own name is still the first that a walk of the tree meets.
  for (size_t i = 0; i < declared.size(); ++i) {
    for (const std::string& alias : declared[i].aliases) tree.add(alias, model.parameters[i]);
  }
  model.module = tree.root();
  model.loss = [&spec, parameters = model.parameters](const Batch& batch) {
    return std::visit([&](const auto& kind) { return loss_of(kind, parameters, batch); }, spec);
  };
  return model;
}

void compute_on_this_thread_only() {
  static std::once_flag once;
  std::call_once(once, [] { at::set_num_threads(1); });
  at::internal::lazy_init_num_threads();
}

}  // namespace shardsim::models
