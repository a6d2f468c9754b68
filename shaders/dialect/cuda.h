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

INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

INLINE void simd_barrier() { __syncwarp(); }
INLINE void scratch_barrier() { __syncthreads(); }
INLINE void barrier() { __syncthreads(); }

constexpr bool kHasMatrixUnits = __CUDA_ARCH__ >= 800;

INLINE int block_row(int lane) { return lane >> 2; }
INLINE int block_column(int lane) { return (lane & 3) * 2; }

// Four terms of one row of A or column of B, each the sum of two TF32 numbers. The high part is
// rounded, so the low part, whose last bits the units drop, has no bias.
struct Halves {
  unsigned high[4], low[4];
};

template <int Stride>
INLINE Halves split(const float* terms) {
  Halves halves;
  UNROLL for (int e = 0; e < 4; ++e) {
    const float x = terms[4 * e * Stride];
    halves.high[e] = (__float_as_uint(x) + 0x1000) & 0xffffe000;
    halves.low[e] = __float_as_uint(x - __uint_as_float(halves.high[e]));
  }
  return halves;
}

INLINE void multiply_tf32(float (&d)[4], const unsigned (&upper)[4], const unsigned (&lower)[4],
                          const unsigned (&column)[4]) {
  UNROLL for (int e = 0; e < 4; e += 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(upper[e]), "r"(lower[e]), "r"(upper[e + 1]), "r"(lower[e + 1]), "r"(column[e]),
          "r"(column[e + 1]));
  }
}

// Three TF32 products, added to the sums outside the units, which round towards zero (Ootomo and
// Yokota, 2022).
template <int ARow, int ADepth, int BDepth, int BColumn, int I, int J>
INLINE void multiply_blocks(float (&sums)[I][J][2], const float* a, const float* b, int lane) {
  a += (lane >> 2) * ARow + (lane & 3) * ADepth;
  b += (lane >> 2) * BColumn + (lane & 3) * BDepth;
  Halves y[J];
  UNROLL for (int j = 0; j < J; ++j) y[j] = split<BDepth>(b + 8 * j * BColumn);
  UNROLL for (int i = 0; i < I; i += 2) {
    const Halves upper = split<ADepth>(a + 8 * i * ARow);
    const Halves lower = split<ADepth>(a + 8 * (i + 1) * ARow);
    UNROLL for (int j = 0; j < J; ++j) {
      float d[4] = {};
      multiply_tf32(d, upper.low, lower.low, y[j].high);
      multiply_tf32(d, upper.high, lower.high, y[j].low);
      multiply_tf32(d, upper.high, lower.high, y[j].high);
      UNROLL for (int e = 0; e < 4; ++e) sums[i + e / 2][j][e % 2] += d[e];
    }
  }
}

}  // namespace gpu
