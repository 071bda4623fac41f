#include <algorithm>
#include <cmath>
#include <numeric>

#include "scenarios/models/fused/fused.h"
#include "scenarios/models/fused/operator.h"

namespace shardsim::models::fused {
namespace {

// A vector of head_dim for each token and head.
struct Heads {
  Heads(std::vector<float> all, int64_t tokens, int64_t head_dim)
      : values(std::move(all)), head_dim(head_dim), count(std::ssize(values) / tokens / head_dim) {}

  std::span<float> at(int64_t token, int64_t head) {
    return std::span(values).subspan((token * count + head) * head_dim, head_dim);
  }

  std::vector<float> values;
  int64_t head_dim;
  int64_t count;
};

float dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

// The backward pass forms the weights again, which costs less than to save them.
class Mixer {
 public:
  // The query, the key, the value, and the two tables.
  Mixer(const variable_list& tensors, int64_t window)
      : tokens_(tensors[0].size(0)),
        length_(tensors[3].size(0)),
        head_dim_(tensors[3].size(1)),
        window_(window > 0 ? window : length_),
        query_(heads_of(floats_of(tensors[0]))),
        key_(heads_of(floats_of(tensors[1]))),
        value_(heads_of(floats_of(tensors[2]))),
        cos_(floats_of(tensors[3])),
        sin_(floats_of(tensors[4])) {
    rotate(query_, 1);
    rotate(key_, 1);
  }

  std::vector<float> forward() {
    Heads mixed = zeros_like(query_);
    for_each_query([&](const Query& query) {
      for (int64_t seen = query.first; seen <= query.token; ++seen) {
        add_scaled(query.weight_of(seen), value_.at(seen, query.key_head),
                   mixed.at(query.token, query.head));
      }
    });
    return std::move(mixed.values);
  }

  std::array<Heads, 3> backward(std::vector<float> upstream) {
    Heads of_mixed = heads_of(std::move(upstream));
    Heads of_query = zeros_like(query_);
    Heads of_key = zeros_like(key_);
    Heads of_value = zeros_like(value_);
    std::vector<float> of_weights(length_);
    for_each_query([&](const Query& query) {
      const auto& [token, head, key_head, first, weights] = query;
      for (int64_t seen = first; seen <= token; ++seen) {
        of_weights[seen - first] = dot(of_mixed.at(token, head), value_.at(seen, key_head));
        add_scaled(query.weight_of(seen), of_mixed.at(token, head), of_value.at(seen, key_head));
      }
      const float mean = dot(weights, of_weights);
      for (int64_t seen = first; seen <= token; ++seen) {
        const float of_score = scale_ * query.weight_of(seen) * (of_weights[seen - first] - mean);
        add_scaled(of_score, key_.at(seen, key_head), of_query.at(token, head));
        add_scaled(of_score, query_.at(token, head), of_key.at(seen, key_head));
      }
    });
    rotate(of_query, -1);
    rotate(of_key, -1);
    return {std::move(of_query), std::move(of_key), std::move(of_value)};
  }

 private:
  // It sees the tokens from `first` to its own.
  struct Query {
    float weight_of(int64_t seen) const { return weights[seen - first]; }

    int64_t token;
    int64_t head;
    int64_t key_head;
    int64_t first;
    std::span<float> weights;
  };

  template <typename Visit>
  void for_each_query(const Visit& visit) {
    std::vector<float> buffer(length_);
    for (int64_t token = 0; token < tokens_; ++token) {
      const int64_t count = std::min(token % length_ + 1, window_);
      for (int64_t head = 0; head < query_.count; ++head) {
        const Query query{token, head, head / (query_.count / key_.count), token + 1 - count,
                          std::span(buffer).first(count)};
        for (int64_t i = 0; i < count; ++i) {
          buffer[i] =
              scale_ * dot(query_.at(token, head), key_.at(query.first + i, query.key_head));
        }
        const float largest = std::ranges::max(query.weights);
        for (float& weight : query.weights) weight = std::exp(weight - largest);
        const float sum = std::accumulate(query.weights.begin(), query.weights.end(), 0.0F);
        for (float& weight : query.weights) weight /= sum;
        visit(query);
      }
    }
  }

  // The gradient of a rotation is the rotation in the other direction.
  void rotate(Heads& heads, float direction) const {
    const int64_t half = head_dim_ / 2;
    for (int64_t token = 0; token < tokens_; ++token) {
      const int64_t row = token % length_ * head_dim_;
      for (int64_t head = 0; head < heads.count; ++head) {
        const std::span<float> x = heads.at(token, head);
        for (int64_t i = 0; i < half; ++i) {
          const float cos = cos_[row + i];
          const float sin = direction * sin_[row + half + i];
          const float first = x[i];
          x[i] = first * cos - x[half + i] * sin;
          x[half + i] = x[half + i] * cos + first * sin;
        }
      }
    }
  }

  Heads heads_of(std::vector<float> values) const {
    return {std::move(values), tokens_, head_dim_};
  }
  Heads zeros_like(const Heads& other) const {
    return heads_of(std::vector<float>(other.values.size()));
  }

  int64_t tokens_;
  int64_t length_;
  int64_t head_dim_;
  int64_t window_;
  float scale_ = 1 / std::sqrt(static_cast<float>(head_dim_));
  Heads query_;
  Heads key_;
  Heads value_;
  std::vector<float> cos_;
  std::vector<float> sin_;
};

}  // namespace

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const at::Tensor& cos, const at::Tensor& sin, int64_t window) {
  const variable_list tensors{query, key, value, cos, sin};
  const auto backward = [=](const Node& /*node*/, const at::Tensor& upstream) {
    const std::array slopes = Mixer(tensors, window).backward(floats_of(upstream));
    variable_list results(slopes.size());
    for (size_t i = 0; i < slopes.size(); ++i)
      results[i] = shaped_like(tensors[i], slopes[i].values);
    return results;
  };
  return differentiable(shaped_like(query, Mixer(tensors, window).forward()),
                        collect_next_edges(query, key, value), backward);
}

}  // namespace shardsim::models::fused
