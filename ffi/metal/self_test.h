// Compares a program on a device with the CPU backend, before any caller's data depends on it.
#pragma once

#include "ffi/gpu/backends.h"
#include "ffi/gpu/device.h"

namespace xla::ffi {
class ThreadPool;
}

namespace metalqr::metal {

// Loads the program of a 32-bit problem on a device that shares the host's memory, and tests its
// kernels. Throws if it fails.
std::unique_ptr<Executable> load_tested(Device& device, const Backend& backend,
                                        const Problem& problem, const Plan& plan,
                                        xla::ffi::ThreadPool* pool);

}  // namespace metalqr::metal
