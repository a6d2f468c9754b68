// The CPU backend's measured constants, from two Zen 5 cores.
//
// Work is counted in flops: float32 operations at the rate of a matrix product.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace metalqr::cpu::tuning {

// Threads.
inline constexpr double kFlopsPerThread = 4e6;  // the least that repays waking one
inline constexpr double kFlopsPerTask = 1e7;    // small matrices are taken this much at a time,
inline constexpr int kTasksPerThread = 8;       // unless a thread would have fewer tasks than this
inline constexpr double kFlopsPerStep = 4e5;    // the least of one matrix that is taken at a time
inline constexpr int kFlopsPerElement = 128;    // a float32's trips through memory
inline constexpr int kCopiesPerElement = 4;     // plain copies that take as long as those trips
inline constexpr int kColumnSlowdown = 4;       // of the column kernels, beside a matrix product

// A waiting thread spins for so long, and then sleeps for so long at a time.
inline constexpr std::chrono::microseconds kSpin{100}, kNap{10};

// The largest buffer that is fetched ahead of its use.
inline constexpr int64_t kPrefetchBytes = 512 << 10;

// From this size, a group of strips and a panel no longer stay in the second-level cache.
inline constexpr size_t kFarStripBytes = 96 << 10;

// One matrix in each lane.
inline constexpr int kLanesPerMatrix = 4;      // the sparsest use of the lanes that pays
inline constexpr int64_t kLaneEntries = 4096;  // the largest matrix

// The rows from which vectors that run down a column pay.
inline constexpr int64_t kLongColumn = 96;

// The columns from which a matrix of one row needs no kernel.
inline constexpr int64_t kLongRow = 32;

// The least size of a TSQR leaf: of long columns, in all; of strips, for one; and for each column.
inline constexpr int64_t kLeafColumnsBytes = 64 << 10;
inline constexpr int64_t kLeafStripBytes = 64 << 10;
inline constexpr int64_t kLeafRowsPerColumn = 16;

}  // namespace metalqr::cpu::tuning
