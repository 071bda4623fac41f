#pragma once

#include "scenarios/models/buffer_spec.h"
#include "scenarios/models/model.h"

namespace shardsim::models {

// In a module of their own, with that rank's initial values. A matrix is not contiguous.
void add_buffers(Model& model, std::span<const BufferSpec> specs, int rank);

BufferBytes read_buffers(const Model& model);
void write_buffers(const Model& model, const BufferBytes& bytes);

}  // namespace shardsim::models
