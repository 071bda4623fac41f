#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/model_buffer.h"
#include "engine/parameter.h"
#include "engine/reducer.h"

namespace torch::nn {
class Module;
}

namespace shardsim::engine {

// The model has gained a parameter that cannot be sharded. Nothing has been changed or sent.
class UnshardableError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// Ties a module's tensors to the engine's records. It attaches nothing to the modules: a tensor is
// known by its storage, which its views share. Ids follow the order of declaration.
class ModelLink {
 public:
  enum class Removed { drop, keep };
  using GradientHandler = std::function<void(Parameter&, Reducer::Gradient)>;

  ModelLink(std::shared_ptr<torch::nn::Module> model, const Context& context);
  ModelLink(const ModelLink&) = delete;
  ModelLink& operator=(const ModelLink&) = delete;
  ~ModelLink();

  // Collective. Compares the module tree with the records: new buffers are broadcast, and new
  // parameters broadcast and sharded. True if the ids changed. Nothing may be in flight.
  bool synchronise(Removed removed);
  // Gives the tensor a new shape, for which the caller has made the shards.
  void reshape(int id, const Shape& shape);
  void set_trainable(int id, bool trainable);

  std::vector<ModelBuffer> buffers() const;
  Parameters parameters() const { return parameters_; }
  // The parameter that this tensor is, or is a view of; otherwise -1.
  int find(const at::Tensor& tensor) const;
  // Whether this is the parameter itself, and not a view of it.
  bool is_registered(int id, const at::Tensor& tensor) const;
  // The parameters of the module that declares this one, itself included.
  std::span<const int> siblings(int id) const;

  // Points the tensor at the gathered values, or makes reading it an error again.
  void expose(int id);
  void conceal(int id);

  // Hands over each gradient once, after its last contribution.
  void backward(const at::Tensor& loss, double scale, const GradientHandler& handler);

 private:
  struct Record;

  bool is_known(const at::Tensor& tensor) const;
  void adopt(std::span<Record* const> records);
  void adopt_buffers();
  void watch_gradient(Record& record);

  std::shared_ptr<torch::nn::Module> model_;
  Context context_;
  std::vector<at::Tensor> buffers_;  // Those that have been broadcast.
  std::vector<std::unique_ptr<Record>> records_;
  std::vector<Parameter*> parameters_;
  std::vector<std::vector<int>> ids_by_module_;
  std::unordered_map<const c10::StorageImpl*, int> ids_;
  const GradientHandler* gradient_handler_ = nullptr;  // Set during `backward`.
};

}  // namespace shardsim::engine
