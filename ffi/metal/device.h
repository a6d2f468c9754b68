// Apple GPUs.
#pragma once

#include "ffi/gpu/device.h"

namespace metalqr::metal {

// The same on every Apple GPU so far.
inline constexpr Limits kLimits = {32 << 10, 1024, 128};

// Whether this build can reach Metal.
extern const bool kBuilt;

// Throws std::runtime_error if the machine has none, or the build is without Metal.
Device& system_device();

}  // namespace metalqr::metal
