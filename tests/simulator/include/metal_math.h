// The stand-in's scalar functions.
#pragma once

namespace metal {

#define SIM_REAL_FUNCTIONS(T, f)                                              \
  SIM_INLINE T fabs(T x) { return __builtin_fabs##f(x); }                     \
  SIM_INLINE T abs(T x) { return fabs(x); }                                   \
  SIM_INLINE T sqrt(T x) { return __builtin_sqrt##f(x); }                     \
  SIM_INLINE T rsqrt(T x) { return 1 / sqrt(x); }                             \
  SIM_INLINE T divide(T x, T y) { return x / y; }                             \
  SIM_INLINE T copysign(T x, T y) { return __builtin_copysign##f(x, y); }     \
  SIM_INLINE T fma(T x, T y, T z) { return __builtin_fma##f(x, y, z); }       \
  SIM_INLINE T ldexp(T x, int power) { return __builtin_ldexp##f(x, power); } \
  SIM_INLINE bool isnan(T x) { return x != x; }                               \
  SIM_INLINE bool isinf(T x) { return __builtin_isinf(x); }                   \
  SIM_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }             \
  SIM_INLINE bool signbit(T x) { return copysign(static_cast<T>(1), x) < 0; } \
  SIM_INLINE T fmax(T x, T y) { return x < y || isnan(x) ? y : x; }           \
  SIM_INLINE T fmin(T x, T y) { return y < x || isnan(x) ? y : x; }           \
  SIM_INLINE T max(T x, T y) { return fmax(x, y); }                           \
  SIM_INLINE T min(T x, T y) { return fmin(x, y); }

#define SIM_INTEGER_FUNCTIONS(T)                       \
  SIM_INLINE T max(T x, T y) { return x < y ? y : x; } \
  SIM_INLINE T min(T x, T y) { return y < x ? y : x; }

SIM_REAL_FUNCTIONS(float, f)
#ifndef __OPENCL_CPP_VERSION__
SIM_REAL_FUNCTIONS(double, )
#endif
SIM_INTEGER_FUNCTIONS(int)
SIM_INTEGER_FUNCTIONS(uint)
SIM_INTEGER_FUNCTIONS(long)
SIM_INTEGER_FUNCTIONS(ulong)

namespace precise {
using metal::divide;
using metal::rsqrt;
using metal::sqrt;
}  // namespace precise
namespace fast = precise;

}  // namespace metal
