// The shader dialect in Metal Shading Language. `cuda.h` defines the same names.
#include <metal_stdlib>

#define DEVICE device
#define SHARED threadgroup
#define THREAD thread
#define CONSTANT constant
#define CONSTEXPR constexpr constant
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

namespace gpu {

using metal::copysign;
using metal::fabs;
using metal::fma;
using metal::fmax;

// Each within a few units in the last place, for normal arguments and results.
template <typename R>
INLINE R rough_rsqrt(R x) {
  return metal::rsqrt(x);
}
template <typename R>
INLINE R rough_reciprocal(R x) {
  return R(1) / x;
}

template <typename To, typename From>
INLINE To bit_cast(From x) {
  return as_type<To>(x);
}

// All 32 lanes of a SIMD-group make each of these calls together.
template <typename T>
INLINE T shuffle(T x, int lane) {
  return metal::simd_shuffle(x, static_cast<unsigned short>(lane));
}
template <typename T>
INLINE T shuffle_xor(T x, int mask) {
  return metal::simd_shuffle_xor(x, static_cast<unsigned short>(mask));
}
INLINE bool any(bool x) { return metal::simd_any(x); }

// A hint to bring the 128 bytes at `address` into the cache.
template <typename T>
INLINE void prefetch(const device T*) {}

// Orders scratch memory among the lanes of a SIMD-group.
INLINE void simd_barrier() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Orders scratch memory among the threads of a threadgroup.
INLINE void scratch_barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Orders scratch and device memory among the threads of a threadgroup.
INLINE void barrier() {
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device);
}

CONSTEXPR bool kHasMatrixUnits = true;

// A SIMD-group holds an 8 x 8 block of sums as two neighbours of one row in each lane.
INLINE int block_row(int lane) { return (lane >> 2 & 4) + (lane >> 1 & 3); }
INLINE int block_column(int lane) { return (lane >> 1 & 4) + (lane & 1) * 2; }

// sums += A B on the matrix units, to the accuracy of float32, for I x J blocks and a depth of 16.
// The 16 terms are summed apart, which keeps the error of long sums down.
// A(i, k) is a[i * ARow + k * ADepth], and B(k, j) is b[k * BDepth + j * BColumn]; one stride of
// each is 1. I is even.
template <int ARow, int ADepth, int BDepth, int BColumn, int I, int J>
INLINE void multiply_blocks(thread float (&sums)[I][J][2], const threadgroup float* a,
                            const threadgroup float* b, int) {
  metal::simdgroup_float8x8 left[2], right[J][2], block;
  UNROLL for (int j = 0; j < J; ++j) {
    UNROLL for (int k = 0; k < 2; ++k) {
      metal::simdgroup_load(right[j][k], b + 8 * (j * BColumn + k * BDepth), BDepth * BColumn,
                            ulong2(0, 0), BColumn != 1);
    }
  }
  UNROLL for (int i = 0; i < I; ++i) {
    UNROLL for (int k = 0; k < 2; ++k) {
      metal::simdgroup_load(left[k], a + 8 * (i * ARow + k * ADepth), ARow * ADepth, ulong2(0, 0),
                            ADepth != 1);
    }
    UNROLL for (int j = 0; j < J; ++j) {
      metal::simdgroup_multiply(block, left[0], right[j][0]);
      metal::simdgroup_multiply_accumulate(block, left[1], right[j][1], block);
      sums[i][j][0] += block.thread_elements()[0];
      sums[i][j][1] += block.thread_elements()[1];
    }
  }
}

}  // namespace gpu
