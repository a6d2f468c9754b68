// Takes the place of device.cc in a build without Metal.

#include <stdexcept>

#include "ffi/metal/device.h"

namespace metalqr::metal {

const bool kBuilt = false;

Device& system_device() { throw std::runtime_error("this build has no Metal"); }

}  // namespace metalqr::metal
