// NVIDIA GPUs. These functions throw std::runtime_error if the machine has none.
#pragma once

#include "ffi/gpu/device.h"

namespace metalqr::cuda {

// The GPU of the calling thread's context, which XLA sets before it calls a handler.
Device& current_device();

// Creates no context.
DeviceInfo describe_first_gpu();

// Puts the kernels that the first GPU would need into the disk cache. Creates no context.
void compile_ahead(const Program& program);

}  // namespace metalqr::cuda
