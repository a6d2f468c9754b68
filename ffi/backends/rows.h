// The host's side of shaders/rows.h, for the kernels in which a thread holds one row.
#pragma once

#include <cstdint>

#include "ffi/backends/team.h"

namespace metalqr {

// The longest row in a thread: 32 registers, so that three rows fit an Apple GPU's 128.
inline constexpr int kRowBytes = 128;

// The most threads and scratch of a threadgroup. Several share a core, and hide each other's waits.
inline constexpr int kRowThreads = 128;
inline constexpr int kScratchBudget = 32 * 1024;

// The size of the shaders' Block.
constexpr int64_t block_scalars(int64_t rows, int64_t columns) {
  return 4 * (rows * (divide_up(columns, 4) | 1) + 1);
}

// The size of the shaders' Divisors.
constexpr int64_t divisor_scalars(Dtype dtype, int64_t pivots) {
  return round_up(pivots, 4) * (dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64 ? 2 : 1);
}

}  // namespace metalqr
