#pragma once

#include "support/dtype.h"
#include "support/formats/value.h"

namespace shardsim::formats {

// A training type, by DeepSpeed's name for it or by PyTorch's.
inline DType parse_dtype(const Value& value) {
  const size_t choice = value.one_of({"fp32", "bf16", "fp16", "float32", "bfloat16", "float16"});
  return training_dtypes[choice % training_dtypes.size()];
}

}  // namespace shardsim::formats
