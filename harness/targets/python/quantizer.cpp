#include "harness/targets/python/messages.h"

#include "kernels/kernels.h"

namespace shardsim::harness::python {

bool serve_quantizer(const Message& request, const Channel& channel) {
  const bool encodes = request.action() == "quantize";
  if (!encodes && request.action() != "dequantize") return false;
  const int64_t numel = request.fields.at("numel");
  const int64_t groups = request.fields.at("groups");
  const kernels::Quantizer quantizer{.bits = 8, .block_numel = numel / groups, .peak = 128};
  const int64_t encoded_bytes = quantizer.encoded_bytes(numel);
  const int64_t decoded_bytes = numel * element_bytes(DType::f16);
  if (std::ssize(request.payload) != (encodes ? decoded_bytes : encoded_bytes)) {
    throw std::invalid_argument("the quantizer was given tensors of the wrong type");
  }

  std::vector<std::byte> result(encodes ? encoded_bytes : decoded_bytes);
  if (encodes) {
    const kernels::WireItem<ConstElements> item{
        {request.payload.data(), numel, DType::f16}, 0, numel};
    kernels::cpu().quantize({&item, 1}, {{result.data(), encoded_bytes, DType::byte}}, 1,
                            quantizer);
  } else {
    const kernels::Wire<ConstElements> wire{{request.payload.data(), encoded_bytes, DType::byte}};
    const kernels::WireItem<Elements> item{{result.data(), numel, DType::f16}, 0, numel};
    kernels::cpu().dequantize({&wire, 1}, {&item, 1}, quantizer);
  }
  channel.send(Json::object(), result);
  return true;
}

}  // namespace shardsim::harness::python
