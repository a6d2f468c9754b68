// Launches a program's kernels: one by one, or a long program as a CUDA graph.
#pragma once

#include <memory>
#include <vector>

#include "ffi/cuda/driver.h"
#include "ffi/cuda/workspace.h"
#include "ffi/gpu/device.h"

namespace metalqr::cuda {

// `functions` holds the kernel of each dispatch.
std::unique_ptr<Executable> make_executable(Program program, std::vector<Function> functions,
                                            Workspaces& workspaces);

}  // namespace metalqr::cuda
