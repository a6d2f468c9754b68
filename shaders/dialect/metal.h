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

// Orders scratch memory among the lanes of a SIMD-group.
INLINE void simd_barrier() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Orders scratch memory among the threads of a threadgroup.
INLINE void scratch_barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

// Orders scratch and device memory among the threads of a threadgroup.
INLINE void barrier() {
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device);
}

}  // namespace gpu
