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

}  // namespace gpu
