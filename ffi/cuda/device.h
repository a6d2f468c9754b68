// NVIDIA GPUs. Both functions throw std::runtime_error if the machine has none.
#pragma once

#include "ffi/gpu/device.h"

namespace metalqr::cuda {

// The GPU of the calling thread's context, which XLA sets before it calls a handler.
Device& current_device();

// Creates no context.
DeviceInfo describe_first_gpu();

}  // namespace metalqr::cuda
