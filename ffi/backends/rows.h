// The host's side of shaders/rows.h, for the kernels in which a thread holds one row.
#pragma once

#include <cstdint>

namespace metalqr {

// The longest row in a thread: 32 registers, so that three rows fit an Apple GPU's 128.
inline constexpr int kRowBytes = 128;

// The most threads and scratch of a threadgroup. Several share a core, and hide each other's waits.
inline constexpr int kRowThreads = 128;
inline constexpr int kScratchBudget = 32 * 1024;

// The size of the shaders' Block.
constexpr int64_t block_scalars(int64_t rows, int64_t columns) {
  return 4 * (rows * (columns / 4 | 1) + 1);
}

}  // namespace metalqr
