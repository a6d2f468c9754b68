// Launches a program's kernels: one by one, or a long program as a CUDA graph.
#pragma once

#include <memory>
#include <vector>

#include "ffi/cuda/blas.h"
#include "ffi/cuda/driver.h"
#include "ffi/cuda/workspace.h"
#include "ffi/gpu/device.h"

namespace metalqr::cuda {

// `blas` runs the dispatches that suit a library, and is null if there are none. `functions` holds
// the kernels of the others.
std::unique_ptr<Executable> make_executable(Program program, std::vector<Function> functions,
                                            Blas* blas, Workspaces& workspaces);

}  // namespace metalqr::cuda
