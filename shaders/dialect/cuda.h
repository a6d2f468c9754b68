// The shader dialect in CUDA C++. `metal.h` defines the same names, and says what they promise.

#define DEVICE
#define SHARED
#define THREAD
#define CONSTANT const
#define CONSTEXPR constexpr
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace gpu {

using ::copysign;
using ::fabs;
using ::fma;
using ::fmax;

INLINE float rough_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE double rough_rsqrt(double x) { return rsqrt(x); }
INLINE double rough_reciprocal(double x) { return 1 / x; }

template <typename To, typename From>
INLINE To bit_cast(From x) {
  To y;
  memcpy(&y, &x, sizeof(To));
  return y;
}

constexpr unsigned kAllLanes = 0xffffffff;

template <typename T>
INLINE T shuffle(T x, int lane) {
  return __shfl_sync(kAllLanes, x, lane);
}
template <typename T>
INLINE T shuffle_xor(T x, int mask) {
  return __shfl_xor_sync(kAllLanes, x, mask);
}
INLINE bool any(bool x) { return __any_sync(kAllLanes, x); }

INLINE void simd_barrier() { __syncwarp(); }
INLINE void scratch_barrier() { __syncthreads(); }
INLINE void barrier() { __syncthreads(); }

INLINE int block_row(int lane) { return lane >> 2; }
INLINE int block_column(int lane) { return (lane & 3) * 2; }

// A float32 as the sum of two TF32 numbers. The units drop the 13 low bits, so adding half of
// that first rounds.
struct Halves {
  unsigned high, low;
};
INLINE Halves split(float x) {
  const unsigned high = (__float_as_uint(x) + 0x1000) & 0xffffe000;
  return {high, __float_as_uint(x - __uint_as_float(high)) + 0x1000};
}

INLINE void multiply_tf32(float (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                          unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Three TF32 products, added to the sums outside the units, which round towards zero (Ootomo and
// Yokota, 2022). Needs compute capability 8.0.
template <int ARow, int ADepth, int BDepth, int BColumn, int I, int J>
INLINE void multiply_blocks(float (&sums)[I][J][2], const float* a, const float* b, int lane) {
  a += (lane >> 2) * ARow + (lane & 3) * ADepth;
  b += (lane >> 2) * BColumn + (lane & 3) * BDepth;
  Halves y[J][2];
  UNROLL for (int j = 0; j < J; ++j) {
    UNROLL for (int e = 0; e < 2; ++e) y[j][e] = split(b[8 * j * BColumn + 4 * e * BDepth]);
  }
  UNROLL for (int i = 0; i < I; i += 2) {
    Halves x[4];
    UNROLL for (int e = 0; e < 4; ++e) x[e] = split(a[8 * (i + e % 2) * ARow + e / 2 * 4 * ADepth]);
    UNROLL for (int j = 0; j < J; ++j) {
      float d[4] = {};
      multiply_tf32(d, x[0].low, x[1].low, x[2].low, x[3].low, y[j][0].high, y[j][1].high);
      multiply_tf32(d, x[0].high, x[1].high, x[2].high, x[3].high, y[j][0].low, y[j][1].low);
      multiply_tf32(d, x[0].high, x[1].high, x[2].high, x[3].high, y[j][0].high, y[j][1].high);
      UNROLL for (int e = 0; e < 4; ++e) sums[i + e / 2][j][e % 2] += d[e];
    }
  }
}

}  // namespace gpu
