// Parts of the models as one operator each, for small tensors on the CPU. There, LibTorch's cost
// for each operator and each node of the graph is many times that of the arithmetic. Every result
// is rounded once, to its tensor's type. The stock operators beside each call say what it computes.
#pragma once

#include <ATen/core/Tensor.h>

namespace shardsim::models::fused {

// Past these, ATen's operators are the faster. Where a parameter is read, the choice must not
// depend on the batch: every rank has to build the same graph around it.
inline constexpr int64_t max_norm_width = 64;
inline constexpr int64_t max_linear_numel = 1024;
inline constexpr int64_t max_attention_products = 1 << 16;

// As scenarios/models/probe.cpp defines them.
at::Tensor probe_step(const at::Tensor& h, const at::Tensor& parameter);
at::Tensor probe_loss(const at::Tensor& h, const at::Tensor& target);

// Of a matrix with a row for each token, without a bias.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight);

// Of each run of weight.numel() elements.
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

// Causal, with rotary positions. The first three are [rows * length, heads * head_dim], and may
// have fewer heads of keys and values. The tables are [length, head_dim]. A window of 0 has no
// limit.
at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const at::Tensor& cos, const at::Tensor& sin, int64_t window);

}  // namespace shardsim::models::fused
