// The kernels, compiled once for each instruction set.
#pragma once

#include <vector>

#include "ffi/cpu/factor_kernel.h"
#include "ffi/cpu/threads.h"
#include "ffi/problem.h"

namespace metalqr::cpu {

// The FactorKernel is kAny, or one that takes the problem.
using Kernels = void(const Problem&, const Batch&, const Threads&, FactorKernel);

struct Variant {
  const char* name;
  Kernels* run;
};

// Those that this processor can run, the fastest first.
std::vector<Variant> supported_variants();

}  // namespace metalqr::cpu
