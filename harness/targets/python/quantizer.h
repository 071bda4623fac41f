#pragma once

#include "harness/targets/python/channel.h"

namespace shardsim::harness::python {

inline constexpr std::string_view quantizer_note =
    "a stand-in on shardsim's CPU kernels took the place of DeepSpeed's CUDA quantizer";

// Answers python/shardsim/quantizer.py. False if the request is about something else.
bool serve_quantizer(const Message& request, const Channel& channel);

}  // namespace shardsim::harness::python
